"""Pages and tables. Text from models and users is escaped here, for each format."""
