"""The share of probing tenants past which isolation pays better than sharing (KVGov's τ*)."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from configs.section import Section

Payoff = Annotated[float, Field(allow_inf_nan=False)]


class Payoffs(Section):
    """In any one unit. The defaults are the paper's, which are assumed and not measured."""

    shared_value: Payoff = 0.45
    """What a tenant that shares gains among honest tenants."""
    isolated_value: Payoff = 0.15
    """What an isolated tenant gains among them."""
    shared_cost: Payoff = 0.70
    """What a tenant that shares loses to a prober."""
    isolated_cost: Payoff = 0.05
    """What an isolated tenant loses to one."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.shared_value <= self.isolated_value or self.shared_cost <= self.isolated_cost:
            raise ValueError("there is no tipping point unless sharing both gains and costs more")
        return self

    @property
    def tipping_point(self) -> float:
        gain = self.shared_value - self.isolated_value
        return gain / (gain + self.shared_cost - self.isolated_cost)

    def favours_isolation(self, num_probing: int, num_tenants: int) -> bool:
        return num_probing > self.tipping_point * num_tenants
