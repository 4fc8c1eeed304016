# An IR-SIM world: a robot with limited acceleration and a noisy 270-degree scanner at its front.
world: { height: 8, width: 8, step_time: 0.1, collision_mode: stop }
robot:
  - kinematics: { name: diff }
    shape: { name: rectangle, length: 0.42, width: 0.33 }
    state: [1, 1, 0]
    goal: [7, 7, 0]
    goal_threshold: 0.4
    acce: [1.5, 4]
    sensors:
      - name: lidar2d
        offset: [0.1, 0, 0]
        number: 271
        angle_range: 4.712
        range_min: 0.05
        range_max: 4
        noise: true
        std: 0.02
        angle_std: 0.005
obstacle:
  - { shape: { name: circle, radius: 0.5 }, state: [2.6, 2.4, 0] }
  - { shape: { name: circle, radius: 0.03 }, state: [3.6, 4.3, 0] }
  - { shape: { name: rectangle, length: 1.2, width: 0.7 }, state: [5.4, 5.5, 0.4] }
  - { shape: { name: rectangle, length: 0.8, width: 0.8 }, state: [5.2, 2.8, 1.0] }
