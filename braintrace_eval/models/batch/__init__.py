"""Use a provider's batch API as a `Model`, for half the price and results within a day."""
