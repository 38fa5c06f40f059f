"""How often nodes fail, how long repairs take, and what that costs."""
