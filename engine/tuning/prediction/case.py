"""A model, settings and a workload on one machine, and the speeds that follow from its rates alone."""

from dataclasses import dataclass, replace
from functools import cached_property

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import MAX_BATCH, Settings
from rigtune.engine.base.units import ceil_div
from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.prediction.demand import Demand
from rigtune.engine.tuning.prediction.gpu_share import GpuShare
from rigtune.engine.tuning.prediction.rates.known import Rates
from rigtune.engine.tuning.prediction.supply import Supply, supply_of
from rigtune.engine.tuning.prediction.timing import Cost, Work, cost_of


@dataclass(frozen=True)
class Case:
    demand: Demand
    arrangement: Arrangement
    workload: Workload
    share: GpuShare
    rates: Rates

    @property
    def settings(self) -> Settings:
        return self.arrangement.settings

    def with_rates(self, rates: Rates) -> "Case":
        """The same share of the same cards, which may have been measured since."""
        in_use = {card.bus_id for card in self.share.cards}
        cards = tuple(card for card in rates.cards if card.bus_id in in_use)
        return replace(self, share=replace(self.share, cards=cards), rates=rates)

    @cached_property
    def decode_supply(self) -> Supply:
        return supply_of(self.arrangement.decode, self.arrangement, self.rates)

    def decode_cost(self, supply: Supply | None = None) -> Cost:
        """Of a token for each sequence."""
        sequences = self.settings.sequence_count
        position = self.workload.depth + (self.workload.decode_tokens + 1) / 2
        work = Work(Phase.DECODE, sequences, sequences, position, self.settings)
        return cost_of(self.demand, work, supply or self.decode_supply, self.share, self.rates)

    def decode_tps(self, supply: Supply | None = None) -> float:
        return self.settings.sequence_count / self.decode_cost(supply).seconds

    def prompt_tps(self) -> float:
        tokens = max(1, self.workload.prompt_tokens)
        batches = ceil_div(tokens, self.settings.batch)
        position = self.workload.depth + (tokens + 1) / 2
        work = Work(Phase.PROMPT, ceil_div(tokens, batches), 1, position, self.settings)
        supply = supply_of(self.arrangement.prompt, self.arrangement, self.rates)
        return work.tokens / cost_of(self.demand, work, supply, self.share, self.rates).seconds


def like_llama(llama: LlamaSettings) -> Settings:
    """The embedded engine's settings that use the CPUs and memory most as this server does."""
    settings = Settings(
        threads=llama.threads,
        batch_threads=llama.batch_threads,
        cores=llama.cpus or "physical",
        batch=min(MAX_BATCH, llama.micro_batch or Settings.batch),
        context=llama.context or None,
        kv_type="f16",
    )
    _, nodes = llama.memory_policy
    return replace(settings, placement="interleave", nodes=format_ids(nodes)) if nodes else settings
