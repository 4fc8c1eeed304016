"""envs/scanner/ros2_node.py, against a mock of rclpy."""

import ast
import math
import runpy
import signal
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from scan_fixtures import EXAMPLE_DIRECTORY, build_library, make_exportable_controller

SCRIPT = EXAMPLE_DIRECTORY / "ros2_node.py"
MODULE_NAMES = """rclpy rclpy.clock rclpy.duration rclpy.node rclpy.qos rclpy.signals rclpy.time
tf2_ros tf2_geometry_msgs geometry_msgs geometry_msgs.msg sensor_msgs sensor_msgs.msg"""
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP
FORWARD, STOP = pytest.approx((0.3, 0, 0)), (0, 0, 0)


class Twist:
    def __init__(self):
        self.linear, self.angular = SimpleNamespace(), SimpleNamespace()


class TwistStamped:
    def __init__(self):
        self.header, self.twist = SimpleNamespace(), Twist()


class MockRos:
    """Replaces every ROS module, and logs the velocities and the shutdown in `events`."""

    def __init__(self):
        self.events, self.messages, self.callbacks, self.parameters = [], [], {}, {}
        self.module = MagicMock(Twist=Twist, TwistStamped=TwistStamped)
        self.module.TransformException = LookupError
        self.module.do_transform_pose = lambda pose, transform: pose
        self.module.shutdown = lambda: self.events.append("shutdown")
        self.timer = MagicMock()
        methods = {
            "__init__": lambda node, name: None,
            "create_publisher": self.create_publisher,
            "create_subscription": self.create_subscription,
            "create_timer": self.create_timer,
            "declare_parameter": self.declare_parameter,
            "destroy_node": lambda node: self.events.append("destroy"),
            "get_clock": self.module.get_clock,
        }
        self.module.Node = type("Node", (), methods)

    def create_publisher(self, message_class, topic, depth):
        self.message_class = message_class
        return SimpleNamespace(
            publish=self.publish, wait_for_all_acked=lambda timeout: self.events.append("flush")
        )

    def create_subscription(self, message_class, topic, callback, qos):
        self.callbacks[topic] = callback

    def create_timer(self, period, callback, clock):
        self.callbacks["timer"] = callback
        return self.timer

    def declare_parameter(self, name, default):
        return SimpleNamespace(value=self.parameters.get(name, default))

    def publish(self, message):
        assert type(message) is self.message_class
        twist = getattr(message, "twist", message)
        velocity = twist.linear.x, twist.linear.y, twist.angular.z
        assert all(type(value) is float for value in velocity)  # as ROS messages require
        self.messages.append(message)
        self.events.append(velocity)

    def send_goal(self):
        self.callbacks["goal_pose"](MagicMock(**{"pose.position.x": 3.0, "pose.position.y": 0.0}))

    def send_scan(self, sec=1, **fields):
        scan = SimpleNamespace(
            header=SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=0)),
            ranges=[math.inf] * 360,
            angle_min=0,
            angle_increment=0.0174,
            range_min=0.1,
            range_max=9,
            scan_time=0.0,
        )
        vars(scan).update(fields)
        self.callbacks["scan"](scan)

    def run_node(self, spin):
        self.module.spin = lambda node: spin()
        runpy.run_path(str(SCRIPT), run_name="__main__")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Return the library of a controller that always drives forward."""
    controller = make_exportable_controller(actions=[0] * 6, speed=0.3, drive="differential")
    return build_library(controller, tmp_path_factory.mktemp("robot"))


@pytest.fixture
def ros(monkeypatch, library):
    ros, handlers = MockRos(), {number: signal.getsignal(number) for number in SIGNALS}
    for name in MODULE_NAMES.split():
        monkeypatch.setitem(sys.modules, name, ros.module)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), str(library)])
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under `nohup`
    yield ros
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", SIGNALS)
def test_node_stops_robot_on_signal(ros, number):
    def spin():
        ros.send_goal()
        ros.send_scan()
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)

    with pytest.raises(SystemExit):
        ros.run_node(spin)
    assert ros.events == [FORWARD, STOP, "flush", "destroy", "shutdown"]
    ros.module.init.assert_called_once_with(
        signal_handler_options=ros.module.SignalHandlerOptions.NO
    )


def test_node_stops_robot_on_exception(ros):
    def spin():
        ros.send_goal()
        ros.send_scan()
        ros.send_scan(2, range_max=0)

    with pytest.raises(ValueError, match="range_max"):
        ros.run_node(spin)
    assert ros.events == [FORWARD, STOP, "flush", "destroy", "shutdown"]


def test_node_stops_robot_without_new_scan_or_transform(ros):
    def spin():
        ros.send_scan(1)
        assert not ros.events  # there is no goal yet
        ros.send_goal()
        ros.send_scan(2)
        ros.send_scan(2)
        assert ros.timer.reset.call_count == 1
        ros.callbacks["timer"]()
        assert ros.events == [FORWARD, STOP]
        ros.send_scan(1)  # a simulation was restarted
        ros.module.Buffer().lookup_transform.side_effect = LookupError
        ros.send_scan(2)
        assert ros.events[2:] == [FORWARD, STOP]

    ros.run_node(spin)


def test_node_drives_on_scans_without_stamps(ros):
    ros.run_node(lambda: (ros.send_goal(), ros.send_scan(0), ros.send_scan(0)))
    assert ros.events[:3] == [FORWARD, FORWARD, STOP]


def test_node_publishes_twist_stamped_by_default(ros):
    ros.run_node(lambda: None)
    assert ros.message_class is TwistStamped
    header = ros.messages[0].header
    assert (header.frame_id, header.stamp) == ("base_link", ros.module.get_clock().now().to_msg())


def test_node_publishes_twist_by_parameter(ros):
    ros.parameters["stamped"] = False
    ros.run_node(lambda: (ros.send_goal(), ros.send_scan()))
    assert ros.message_class is Twist
    assert ros.events[:2] == [FORWARD, STOP]


def test_node_explains_how_to_replace_agent_file(ros):
    sys.argv[1] = "agent.somrl"
    with pytest.raises(ValueError, match=r"got agent.somrl.*somrl export RUN --out robot.h"):
        ros.run_node(lambda: None)
    assert not ros.events


@pytest.mark.parametrize("name", ["ros2_node.py", "compiled_controller.py"])
def test_node_needs_only_ros_and_python_3_12(name):
    nodes = list(
        ast.walk(ast.parse((EXAMPLE_DIRECTORY / name).read_text(), feature_version=(3, 12)))
    )
    imports = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imports |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    assert imports - sys.stdlib_module_names <= {*MODULE_NAMES.split(), "compiled_controller"}
