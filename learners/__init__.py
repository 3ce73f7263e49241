"""The methods that train and run models. They take arrays and return regions."""
