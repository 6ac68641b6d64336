"""What every other package shares: errors, types of arguments, options and the compiled result."""
