"""The map side of a shuffle: buffers that group or combine pairs before they are sent."""
