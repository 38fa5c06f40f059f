"""Nodes, devices and sources that come and go."""

from tests.rehearsal.nodes import MadeUpNode
from tests.support.nvml import PCI_ADDRESSES

_MAX_PORTS = 8
_EXCLUDABLE = ["cpu", "gpu", "rdma", "netdev", "disk", "sensor", "inventory", "log_files"]


def made_up_node(site, chance, among=("cpu5", "cpu6", "gpu1", "ib2")):
    return site.nodes[chance.choice(among)]


def _any_node(site, chance):
    return chance.choice([site.real_node, made_up_node(site, chance)])


def _grow_for_a_while(site, chance, counter):
    site.grow(counter)
    site.sleep(chance.uniform(3, 12))
    site.hold_still(counter)


def node_joins(site, _):
    if "gpu3" not in site.nodes:
        site.add_node(node := MadeUpNode("gpu3", site.folder / "gpu3", gpus=1, ports=1, interval=2))
        site.grow(*node.counters)


def real_interface_comes_and_goes(site, chance):
    """Its name may have been another's."""
    node, subnet = site.real_node, chance.randint(1, 3)
    _grow_for_a_while(site, chance, node.add_interface(f"veth{subnet}", subnet))
    node.remove_interface(f"veth{subnet}")


def virtual_interface_comes_and_goes(site, chance):
    node, name = made_up_node(site, chance), f"veth{chance.randint(1, 3)}"
    _grow_for_a_while(site, chance, node.add_interface(name))
    node.remove(f"sys/class/net/{name}")


def disk_comes_and_goes(site, chance):
    node = made_up_node(site, chance)
    _grow_for_a_while(site, chance, node.add_disk(name := f"nvme{next(node.numbers)}n1"))
    node.set_disk(name, None)


def sensor_comes_and_goes(site, chance):
    node = made_up_node(site, chance)
    node.set_sensor(chip := f"hwmon{next(node.numbers)}", 50)
    site.until_read(node.name, "sensor", chip, lambda reading: reading.device.endswith(chip), 2)
    node.remove(f"sys/class/hwmon/{chip}")


def gpu_is_added(site, _):
    if (node := site.nodes["gpu1"]).gpus < len(PCI_ADDRESSES):
        site.grow(node.add_gpu())


def port_is_added(site, chance):
    if (node := made_up_node(site, chance)).ports < _MAX_PORTS:
        site.grow(node.add_port())


def port_goes_down(site, chance):
    node = made_up_node(site, chance, ["gpu1", "ib2"])
    with site.causing("port_down", node=node.name, device="mlx5_0") as cause:
        node.set_port("mlx5_0", "1: DOWN")
        site.until_raised(cause)
        node.set_port("mlx5_0", "4: ACTIVE")
        site.until_resolved(cause)


def pressure_file_comes_and_goes(site, chance):
    """So a column comes and goes. When the file returns its count has fallen, which is no growth."""
    node, resource = made_up_node(site, chance), chance.choice(["cpu", "memory", "io"])
    _grow_for_a_while(site, chance, node.add_pressure(resource))
    node.remove(f"proc/pressure/{resource}")


def log_file_comes_and_goes(site, chance):
    node = _any_node(site, chance)
    path = node.folder / f"logs/{next(node.numbers)}.log"
    lines = [f"line {number} of {path.name}" for number in range(chance.randint(1, 20))]

    def is_sent():
        return any(
            log.line == lines[-1] for _, sample in site.topics.samples[node.name] for log in sample.logs
        )

    with node.restart_lock:  # An agent does not read what a file held at its start.
        site.until_read(node.name, "cpu", "a sample", lambda _: True, 2)
        node.write({path.relative_to(node.folder): "".join(f"{line}\n" for line in lines)})
        site.truth.log_lines[node.name, str(path)] += lines
        site.until(f"{node.name} sends {path.name}", is_sent, 2)
    path.unlink()


def sources_are_excluded(site, chance):
    """In a long run, for longer than a GPU or a port may be missing."""
    node, sources = made_up_node(site, chance), chance.sample(_EXCLUDABLE, 3)
    site.say(f"  {node.name}: {', '.join(sources)}")
    with node.restart_lock:
        site.restart_agent(node, exclude_sources=sources)
        site.sleep(chance.uniform(10, 100 if site.is_long else 15))
        site.restart_agent(node, exclude_sources=[])


def interval_changes(site, chance):
    node, interval = _any_node(site, chance), chance.choice([1, 2, 3, 5])
    with node.restart_lock:
        site.restart_agent(node, interval=interval)
    site.until_sampled(node.name, f"every {interval} s", lambda sample: sample.tick_ms == interval * 1000)
