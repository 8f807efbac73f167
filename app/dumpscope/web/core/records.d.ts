// The API's records, as `dumpscope.model` defines them. A test checks that each field exists there.

declare namespace Api {
  type Float = number | "NaN" | "Infinity" | "-Infinity";
  type Event = { seq: number; dump: number | null } & (
    | { type: "job"; data: Job }
    | { type: "dump"; data: Dump }
    | { type: "watchpoint" | "heartbeat" }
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
  type Verdict = "clean" | "fault" | "incomplete";
  interface OriginPlace {
    node: string;
    iteration: number | null;
    rank: number;
    source: Frame | null;
  }
  interface DumpHealth {
    origin?: OriginPlace;
    verdict: Verdict | "unchecked";
    job: number | null;
    stale: boolean;
    findings?: string[];
  }
  interface Dump {
    id: number;
    name: string;
    path: string;
    format: string | null;
    follow: boolean;
    growing: boolean;
    select: Select | null;
    job: number;
    indexed: boolean;
    ranks: number[];
    graphs: number[];
    iterations: number[];
    counts: Counts;
    bytes: number;
    pending_files: number;
    health: DumpHealth;
    deleted: boolean;
  }
  interface Problem {
    id: number;
    file: string;
    reason: string;
    iteration: number | null;
    rank: number | null;
    pending: boolean;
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
    repeated_hits?: number;
    hits: number;
    undecided: number;
    set_aside: Record<string, number>;
    unmatched: number[];
    inert: number[];
  }
  type ComparisonOptions = Partial<Record<"tolerance" | "jump" | "rtol" | "atol", number | null>> & {
    roles?: string[] | null;
    ignore?: string[];
    mapping?: Record<string, string>;
  };
  interface Job<Result = unknown> {
    steps: { done: number; total: number } | null;
    seconds_left: number | null;
    id: number;
    kind: "index" | "check" | "diagnose" | "compare" | "summarise";
    dump: number;
    state: "queued" | "running" | "succeeded" | "failed" | "cancelled";
    following: boolean;
    request: { select?: Select | null; left?: Side; right?: Side } & ComparisonOptions;
    progress: Progress;
    coverage: Coverage;
    result: Result | null;
    error: string | null;
    verdict: Verdict | null;
    reasons: string[];
    stale: boolean;
    seq: number;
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
  interface Found {
    element: Element | null;
  }
  interface Stats extends Summary {
    dtype: string;
    shape: number[];
    first_non_finite: Element[];
  }
  interface Histogram {
    edges: number[];
    counts: number[];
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
    optional: boolean;
    excuse_expected: boolean;
    revision: number;
    id: number;
    dump: number;
    deleted: boolean;
  }
  interface WatchpointPreview {
    tensors: number;
    more: boolean;
    hint: string;
    inert: boolean;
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
    default_role: string | null;
  }
  interface ParameterResult {
    name: string;
    value: Float;
    actual: Float | null;
    hit: boolean;
  }
  interface Hit extends Located {
    source?: Frame | null;
    id: number;
    watchpoint: number;
    revision: number;
    name: string;
    condition: string;
    outcome: "met" | "undecided";
    tensor: Tensor;
    parameters: ParameterResult[];
    errors: ("nan" | "inf" | "no_previous" | "no_peers" | "no_values" | "no_graph" | "empty")[];
    note: string | null;
  }
  interface HitGroup {
    key: string | number | null;
    count: number;
  }
}
