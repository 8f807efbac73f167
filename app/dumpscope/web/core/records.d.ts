// The API's records, as `dumpscope.model` defines them. A test checks that each field exists there.

declare namespace Api {
  type Float = number | "NaN" | "Infinity" | "-Infinity";
  type Event = { seq: number; dump: number | null } & (
    | { type: "job"; data: Job }
    | { type: "dump" | "watchpoint" | "heartbeat" }
  );

  interface Page<Item> {
    items: Item[];
    next: string | null;
    seq: number;
  }
  interface Access {
    read: boolean;
    write: boolean;
  }
  interface Select {
    iterations: unknown;
    ranks: unknown;
    node: unknown;
  }
  interface Counts {
    tensors: number;
    statistics_only: number;
    nodes: number;
    problems: number;
  }
  interface Dump {
    id: number;
    name: string;
    path: string;
    format: string | null;
    follow: boolean;
    select: Select | null;
    opaque_dtype: string | null;
    job: number;
    indexed: boolean;
    nets: string[];
    ranks: number[];
    graphs: number[];
    iterations: number[];
    counts: Counts;
    bytes: number;
    deleted: boolean;
  }
  interface Problem {
    id: number;
    file: string;
    reason: string;
    iteration: number | null;
    rank: number | null;
  }
  interface Health {
    iteration: number | null;
    rank: number;
    tensors: number;
    summarised: number;
    non_finite: number;
    nan: number;
    inf: number;
    abs_max: Float | null;
    undecided: number;
  }
  interface Progress {
    done: number;
    total: number;
  }
  interface Coverage {
    checked: number;
    statistics_only: number;
    undecided: number;
    unreadable: number;
  }
  interface IndexResult {
    added: number;
    changed: number;
    removed: number;
    problems: number;
  }
  interface CheckResult {
    hits: number;
    undecided: number;
    set_aside: Record<string, number>;
    unmatched: number[];
  }
  interface Job<Result = unknown> {
    id: number;
    kind: "index" | "check" | "diagnose" | "compare";
    dump: number;
    state: "queued" | "running" | "succeeded" | "failed" | "cancelled";
    following: boolean;
    request: { select?: Select | null; left?: Side; right?: Side };
    progress: Progress;
    coverage: Coverage;
    result: Result | null;
    error: string | null;
    seq: number;
    created: string;
    finished: string | null;
  }
  interface Summary {
    count: number;
    has_nan: boolean | null;
    has_pos_inf: boolean | null;
    has_neg_inf: boolean | null;
    nan_count: number | null;
    pos_inf_count: number | null;
    neg_inf_count: number | null;
    zero_count: number | null;
    negative_count: number | null;
    positive_count: number | null;
    min: Float | null;
    max: Float | null;
    mean: Float | null;
    abs_mean: Float | null;
    sd: Float | null;
    l2_norm: Float | null;
  }
  interface Tensor {
    id: number;
    dump: number;
    net: string;
    node: string;
    node_id: number;
    op_type: string;
    role: "weight" | "optimizer_state" | "input" | "constant" | "gradient" | "activation";
    io: "input" | "output" | "parameter";
    slot: string;
    iteration: number | null;
    rank: number;
    graph: number;
    occurrence: number;
    timestamp: number | null;
    file: string;
    dtype: string;
    shape: number[];
    layout: string;
    has_values: boolean;
    summary: Summary | null;
  }
  interface Point {
    tensor: number;
    iteration: number | null;
    rank: number;
    graph: number;
    io: "input" | "output" | "parameter";
    slot: string;
    occurrence: number;
    value: Float | null;
    non_finite: boolean | null;
  }
  interface Element {
    index: number[];
    value: Float;
  }
  interface Stats {
    count: number;
    has_nan: boolean | null;
    has_pos_inf: boolean | null;
    has_neg_inf: boolean | null;
    nan_count: number | null;
    pos_inf_count: number | null;
    neg_inf_count: number | null;
    zero_count: number | null;
    negative_count: number | null;
    positive_count: number | null;
    min: Float | null;
    max: Float | null;
    mean: Float | null;
    abs_mean: Float | null;
    sd: Float | null;
    l2_norm: Float | null;
    dtype: string;
    shape: number[];
    first_non_finite: Element[];
  }
  interface Histogram {
    edges: number[];
    counts: number[];
    below_count: number;
    above_count: number;
    nan_count: number;
    pos_inf_count: number;
    neg_inf_count: number;
  }
  interface Preview {
    shape: number[];
    width: number;
    row_edges: number[];
    column_edges: number[];
    values: (number | null)[][];
    nan_counts: number[][];
    pos_inf_counts: number[][];
    neg_inf_counts: number[][];
  }
  interface Target {
    node: string | string[] | null;
    net: string | null;
    op_type: string | string[] | null;
    role:
      | "weight"
      | "optimizer_state"
      | "input"
      | "constant"
      | "gradient"
      | "activation"
      | ("weight" | "optimizer_state" | "input" | "constant" | "gradient" | "activation")[]
      | null;
    file: string | null;
    line: number | null;
    ranks: number | string | (number | string)[] | null;
    graphs: number | string | (number | string)[] | null;
    io: "input" | "output" | "parameter" | ("input" | "output" | "parameter")[] | null;
    slots: (string | number)[] | null;
    occurrence: "all" | "last";
    min_elements: number;
  }
  interface Watchpoint {
    name: string;
    condition: string;
    parameters: Record<string, Float>;
    targets: Target[] | null;
    enabled: boolean;
    excuse_expected: boolean;
    id: number;
    dump: number;
    revision: number;
    deleted: boolean;
  }
  interface ParameterInfo {
    name: string;
    kind: "threshold" | "setting";
    default: Float | null;
    meaning: string;
  }
  interface ConditionInfo {
    name: string;
    number: number;
    meaning: string;
    parameters: ParameterInfo[];
  }
  interface ParameterResult {
    name: string;
    value: Float;
    actual: Float | null;
    hit: boolean;
  }
  interface Hit {
    id: number;
    watchpoint: number;
    revision: number;
    name: string;
    condition: string;
    outcome: "met" | "undecided";
    tensor: Tensor;
    parameters: ParameterResult[];
    errors: ("nan" | "inf" | "no_previous" | "no_peers" | "no_values" | "empty")[];
    note: string | null;
  }
  interface HitGroup {
    key: string | number | null;
    count: number;
  }
  interface Frame {
    file: string;
    line: number;
    code: string;
    function: string;
  }
  interface SourceLine {
    number: number;
    text: string;
  }
  interface Source {
    file: string;
    line: number;
    code: string;
    function: string;
    lines: SourceLine[];
  }
  interface Forward {
    node: string | null;
    node_id: number | null;
    source: Source | null;
    stack: Frame[];
  }
  interface Marker {
    marker: string;
    meaning: string;
  }
  interface Trace {
    label: string;
    markers: Marker[];
    subject: string;
    text: string;
  }
  interface Link {
    node: string;
    node_id: number;
    op_type: string;
    output_slot: string;
    input_slot: string;
  }
  interface NodeEntry {
    id: number | null;
    net: string;
    name: string;
    label: string;
    op_type: string;
    source: Frame | null;
    scope: string | null;
    descendants: number;
  }
  interface Node {
    id: number;
    dump: number;
    net: string;
    name: string;
    op_type: string;
    role: "weight" | "optimizer_state" | "input" | "constant" | "gradient" | "activation" | null;
    rank: number | null;
    graph: number | null;
    iteration: number | null;
    ranks: number[];
    graphs: number[];
    parent: string | null;
    source: Source | null;
    stack: Frame[];
    forward: Forward[];
    trace: Trace | null;
    arguments: Record<string, string>;
    producers: Link[];
    consumers: Link[];
    edges_inferred: boolean;
  }
  interface Operand {
    slot: string;
    producer: string | null;
    tensor: Tensor | null;
    value: string | null;
  }
  interface Magnitude {
    node: string;
    node_id: number;
    iteration: number | null;
    tensor: number;
    abs_max: Float;
  }
  interface RunUp {
    over: "operations" | "iterations";
    points: Magnitude[];
    ratio: Float;
  }
  interface PathNode {
    node: string;
    node_id: number;
    op_type: string;
    tensor: number;
    state: "before" | "origin" | "infected" | "absorbed";
    holds: string;
    source: Frame | null;
  }
  interface PathEdge {
    producer: number;
    consumer: number;
  }
  interface Path {
    nodes: PathNode[];
    edges: PathEdge[];
    inferred: boolean;
    infected: number;
    reaches_weights: boolean | null;
  }
  interface RankReached {
    rank: number;
    node: string;
    tensor: number;
    received: boolean;
  }
  interface Origin {
    kind: "operation" | "input" | "parameter";
    node: string;
    node_id: number;
    op_type: string;
    iteration: number | null;
    rank: number;
    tensor: Tensor;
    source: Source | null;
    forward: Forward[];
    explanation: string;
    holds: string;
    cause: string | null;
    inputs: Operand[];
    positions: Element[];
    run_up: RunUp | null;
    path: Path;
    ranks_reached: RankReached[];
    trace: Trace | null;
    inferred: string[];
  }
  interface SetAside {
    reason: "mask" | "buffer" | "loss_scaling" | "bound" | "replaced" | "pattern";
    explanation: string;
    node: string;
    source: Frame | null;
    nodes: string[];
    iterations: number[];
    ranks: number[];
    tensors: number;
    tensor: Tensor;
  }
  interface Diagnosis {
    origin: Origin | null;
    set_aside: SetAside[];
    notes: string[];
  }
  interface Side {
    dump: number;
    rank: number | null;
    iteration: number | null;
  }
  interface Metrics {
    basis: "values" | "statistics";
    max_abs_error: Float | null;
    max_abs_error_at: number[] | null;
    max_rel_error: Float | null;
    max_rel_error_at: number[] | null;
    l2_error: Float | null;
    rel_l2_error: Float | null;
    cosine: Float | null;
    within_tolerance: Float | null;
    bitwise_equal: boolean | null;
    non_finite_mismatches: number | null;
    differences: Record<string, Float>;
  }
  interface Pair {
    id: number;
    status:
      | "identical"
      | "close"
      | "inherited"
      | "diverged"
      | "shape_mismatch"
      | "undecided"
      | "unreadable"
      | "left_only"
      | "right_only";
    node: string;
    io: "input" | "output" | "parameter";
    slot: string;
    iteration: number | null;
    rank: number;
    left: Tensor | null;
    right: Tensor | null;
    paired_by: "mapping" | "name" | "order" | null;
    metrics: Metrics | null;
    carried_error: Float | null;
    tolerance: Float | null;
    note: string | null;
  }
  interface Divergence {
    kind: "operation" | "input" | "parameter";
    node: string;
    iteration: number | null;
    rank: number;
    left: Tensor;
    right: Tensor;
    metrics: Metrics;
    source: Source | null;
    carried_error: Float;
    tolerance: Float;
    passing_tolerance: Float | null;
    explanation: string;
  }
  interface Comparison {
    first_divergence: Divergence | null;
    matched: number;
    unmatched: number;
    statuses: Record<string, number>;
    paired_by: Record<string, number>;
    passing_tolerance: Float | null;
    notes: string[];
  }
}
