"""A folder for each shipped game. They are found by name, and nothing imports them."""
