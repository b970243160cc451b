"""What a worker thread knows: the job that it is given, the steps of its program, and its own state."""

from rigtune.engine.kernels.codegen.records import Address, Record


class Job(Record):
    """One batch. A token is named by its index in it, and the tokens whose logits are wanted come last."""

    token_ids: Address  # int64[token_count]
    token_count: int  # 0 tells the workers to stop
    first_output: int  # the first token whose logits are wanted
    segments: Address  # SegmentView[segment_count]
    segment_count: int
    logits: Address  # float32[token_count - first_output][padded vocabulary]
    timed: bool  # whether to time each step


class Step(Record):
    kernel: Address  # of a function of a Worker and the arguments
    arguments: Address
    repeated: bool  # every worker does all of it, into its own memory, so it seldom needs a barrier
    waits: bool  # a barrier follows
    outputs_only: bool  # it skips the tokens whose logits are not wanted
    reads_weights: bool
    # What to do while waiting at its barrier. See reading_ahead.py.
    read_ahead: Address  # of a function of a Worker and the next product's arguments, or none
    next_product: Address  # those arguments
    constants: Address  # int64[constant_count][2]: the address and bytes of each that is read before the next barrier
    constant_count: int


class StepCounters(Record):
    """What one worker has spent on one step, over all jobs."""

    busy_ns: int
    waiting_ns: int
    read_bytes: int  # of weights, KV cache and recurrent state


class Group(Record):
    """Workers that share a step's tasks, as one of them sees it."""

    rank: int
    size: int
    cursors: Address  # Address[size]: each member's pair of task counters


class Worker(Record):
    job: Address
    job_posted: Address  # an EventCount
    barrier_node: Address
    all_arrived: Address  # the barrier's EventCount
    spin_ns: int  # before it sleeps
    steps: Address  # Step[step_count]
    step_count: int
    counters: Address  # StepCounters[step_count]
    shared: Address  # the activations that all workers see
    private: Address  # its own activations and scratch
    steal_reach: int  # how many neighbours it may take tasks from

    pool: Group  # every worker
    node_group: Group  # those of its own node
    matrix_group: Group  # those that hold the same rows of the weights

    # The job in hand, copied so that steps read no line that another core has written.
    token_ids: Address = 0
    segments: Address = 0
    segment_count: int = 0
    logits: Address = 0
    end_token: int = 0

    # The step in hand, which covers the tokens in range(first_token, end_token).
    first_token: int = 0
    outputs_only: bool = False
    repeated: bool = False
    read_bytes: int = 0

    barriers_passed: int = 0  # the count of `all_arrived`, until the next barrier opens
    ahead_bytes: int = 0  # of the next product, that it has fetched at barriers

    # Its claims on that step's tasks. See tasks.py.
    parity: int = 0
    task_count: int = 0
    neighbours_tried: int = 0
    cursor: Address = 0
    first_task: int = 0
    end_task: int = 0
