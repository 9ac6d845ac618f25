"""A provider's batch API as a `Model`: half the price, with results within a day."""
