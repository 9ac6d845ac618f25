"""This package writes pages and tables. It escapes text from models and users for each format."""
