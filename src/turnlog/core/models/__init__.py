"""Language models, independent of any provider: messages, settings, prices, errors and the adapter interface."""
