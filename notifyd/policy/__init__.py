"""The product's rules as pure functions. Intake and dispatch call the same ones."""
