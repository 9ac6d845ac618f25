"""The providers' clients. A new provider is a file here, and a row of `endpoint.PROVIDERS`."""
