"""All that runs only on a person's machine. No bundle carries it."""

# PyJWT's warning of a short key starts so. It is hidden, since the sender chooses the key and the user cannot.
SHORT_KEY_WARNING = "The (HMAC|RSA) key is"
