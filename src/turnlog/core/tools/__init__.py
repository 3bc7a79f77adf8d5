"""Tools: their declaration, the authorization and execution of each call, and the masking and limiting of results."""
