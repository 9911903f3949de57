"""The launch form's fields, and the plan that follows from them. Nothing here draws."""
