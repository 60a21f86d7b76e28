description: A full copy of the catalogue, every night.
owner: catalogue
