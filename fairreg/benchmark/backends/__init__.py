"""Where trials run. Each backend fills the feature cache, and then yields outcomes as they come."""
