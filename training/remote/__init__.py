"""The client side of a server's API: requests, and the upload of local runs."""
