"""From a recipe to objects, and the work behind each command. Private, but for what `mmstyle` exports."""
