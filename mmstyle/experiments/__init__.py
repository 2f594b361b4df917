"""From a recipe to objects, and the work behind each command."""
