"""Mathematical functions, written in the language itself. docs/maths.md gives their error bounds."""
