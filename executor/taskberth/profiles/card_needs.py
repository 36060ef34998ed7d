"""What a profile asks of a card and its driver, where it names no accelerator type."""

import msgspec

Version = tuple[int, int]


class CardNeeds(msgspec.Struct, frozen=True, kw_only=True):
    least_capability: Version | None = None
    capabilities: tuple[Version, ...] = ()  # if there are any, only these will do
    least_cuda: Version | None = None

    def met_by(self, capability: Version | None, driver_cuda: Version | None) -> bool:
        """What NVML does not tell meets no need."""
        return (
            _at_least(capability, self.least_capability)
            and _at_least(driver_cuda, self.least_cuda)
            and (not self.capabilities or capability in self.capabilities)
        )

    def __str__(self) -> str:
        parts = []
        if self.least_capability:
            parts.append(f"compute capability {_shown(self.least_capability)} or later")
        if self.capabilities:
            parts.append(f"compute capability {' or '.join(map(_shown, self.capabilities))}")
        if self.least_cuda:
            parts.append(f"a driver for CUDA {_shown(self.least_cuda)} or later")
        return " and ".join(parts)


def _at_least(found: Version | None, least: Version | None) -> bool:
    return least is None or (found is not None and found >= least)


def _shown(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
