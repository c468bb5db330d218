"""The workloads of this component's benchmark. They are not part of the wheel."""
