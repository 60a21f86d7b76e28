"""The words that every other layer speaks: days, names, types, events and errors."""
