description: The refunds of each day, from the payment provider.
owner: finance
