"""The public faces. Each method is one call down."""
