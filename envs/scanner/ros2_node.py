"""A ROS 2 node: `scan` and `goal_pose` in, `cmd_vel` out.

    somrl export RUN --out robot.h --speed 0.3 --mount 0.1 0 0     # where the agent was trained
    cc -O2 -shared -fPIC -x c robot.h -o robot.so -lm              # on the robot
    python3 ros2_node.py robot.so                                  # publishes TwistStamped
    python3 ros2_node.py robot.so --ros-args -p stamped:=false     # publishes Twist

It needs compiled_controller.py beside it and Python 3.12 or later, but not somrl.
It has been run only against mocks of ROS's modules, never under ROS or on a robot.
"""

import signal
import sys

import rclpy
import tf2_geometry_msgs
import tf2_ros
from compiled_controller import CompiledController
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from rclpy.clock import Clock, ClockType
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import LaserScan

BASE_FRAME = "base_link"
SCAN_TIMEOUT_SECONDS = 0.5  # without a new scan, after which the robot stops
# SIGHUP is a dropped SSH connection. SIGTSTP is Ctrl-Z, which would leave the robot driving.
EXIT_SIGNAL_NAMES = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"}
EXIT_SIGNALS = [number for number in signal.Signals if number.name in EXIT_SIGNAL_NAMES]


class ControllerNode(Node):
    def __init__(self, controller):
        super().__init__("somrl")
        self.controller = controller
        self.goal = None
        self.last_stamp = None
        self.tf_buffer = tf2_ros.Buffer()
        self.listener = tf2_ros.TransformListener(self.tf_buffer, self)
        self.stamped = self.declare_parameter("stamped", True).value
        message_class = TwistStamped if self.stamped else Twist
        self.publisher = self.create_publisher(message_class, "cmd_vel", 1)
        # Steady time runs even in a paused simulation, so `spin` wakes up to handle signals.
        clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.watchdog = self.create_timer(SCAN_TIMEOUT_SECONDS, self.stop_robot, clock=clock)
        self.create_subscription(PoseStamped, "goal_pose", self.on_goal, 1)
        self.create_subscription(LaserScan, "scan", self.on_scan, qos_profile_sensor_data)

    def on_goal(self, goal):
        self.goal = goal

    def on_scan(self, scan):
        stamp = scan.header.stamp.sec, scan.header.stamp.nanosec
        # A stalled driver that repeats its last scan must not reset the watchdog.
        if not self.goal or (stamp == self.last_stamp and any(stamp)):
            return
        self.last_stamp = stamp
        try:
            to_robot = self.tf_buffer.lookup_transform(
                BASE_FRAME, self.goal.header.frame_id, Time()
            )
        except tf2_ros.TransformException:
            self.stop_robot()
            return
        goal = tf2_geometry_msgs.do_transform_pose(self.goal.pose, to_robot).position
        # The controller takes the elapsed time from `scan.header.stamp`.
        self.publish_velocity(*self.controller.command(scan, (goal.x, goal.y)))
        self.watchdog.reset()

    def stop_robot(self):
        self.publish_velocity(0.0, 0.0, 0.0)
        self.controller.reset()  # its dead reckoning assumes the velocity that it last returned

    def publish_velocity(self, forward, left, turn):
        message = twist = Twist()
        twist.linear.x, twist.linear.y, twist.angular.z = forward, left, turn
        if self.stamped:
            message = TwistStamped()
            message.header.stamp = self.get_clock().now().to_msg()
            message.header.frame_id, message.twist = BASE_FRAME, twist
        self.publisher.publish(message)


def set_exit_handler(handler):
    for number in EXIT_SIGNALS:
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # `nohup`
            signal.signal(number, handler)


def exit_on_signal(number, frame):
    set_exit_handler(signal.SIG_IGN)  # a second signal must not interrupt the stop
    sys.exit(128 + number)


def main():
    # rclpy's own handlers shut the context down, after which nothing can be published.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = ControllerNode(CompiledController(sys.argv[1]))
    try:
        set_exit_handler(exit_on_signal)
        rclpy.spin(node)
    finally:
        set_exit_handler(signal.SIG_IGN)
        node.stop_robot()
        node.publisher.wait_for_all_acked(Duration(seconds=1))  # shutdown drops unsent messages
        node.destroy_node()
        rclpy.shutdown()


if __name__ == "__main__":
    main()
