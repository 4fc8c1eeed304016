# A ROS map: black is wall, white is floor and grey is unknown.
image: gallery.png
resolution: 0.05
origin: [-6.0, -4.0, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
