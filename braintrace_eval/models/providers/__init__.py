"""Implement a client for each provider's API.

To add a provider, add a file here and a row to `endpoint.PROVIDERS`.
"""
