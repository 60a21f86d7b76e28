description: The orders of each day.
owner: sales
