"""Makes the deliveries that a sender would send, for local mode, the canary and forwarding."""
