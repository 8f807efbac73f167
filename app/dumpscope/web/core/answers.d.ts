// The API's records of nodes, diagnoses and comparisons.

declare namespace Api {
  interface Frame {
    file: string;
    line: number;
    code: string;
    function: string;
  }
  type Located = Partial<Pick<Origin, "module" | "parameter" | "library_source">>;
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
    edges_unread: boolean;
    iterations: number[];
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
  }
  interface PathNode {
    library_source?: Frame | null;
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
  interface OtherOrigin extends Located {
    node: string;
    node_id: number;
    iteration: number | null;
    rank: number;
    tensor: number;
    holds: string;
    effect: "harm" | "swallowed" | "unknown";
    source: Frame | null;
    cause: string | null;
  }
  interface Origin {
    module: string | null;
    parameter: string | null;
    library_source: Frame | null;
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
    advice?: string | null;
    stack?: Frame[];
    argument?: string | null;
    rows?: number[];
    inputs: Operand[];
    positions: Element[];
    run_up: RunUp | null;
    path: Path;
    ranks_reached: RankReached[];
    trace: Trace | null;
    inferred: string[];
    alternatives?: string[];
  }
  interface SetAside {
    library_source?: Frame | null;
    reason:
      | "mask"
      | "buffer"
      | "loss_scaling"
      | "bound"
      | "replaced"
      | "discarded"
      | "logged"
      | "recurring"
      | "pattern";
    explanation: string;
    node: string;
    source: Frame | null;
    nodes: string[];
    iterations: number[];
    ranks: number[];
    tensors: number;
    tensor: Tensor;
  }
  interface Finding {
    kind: string;
    subjects: string[];
    iterations: number[];
    ranks: number[];
    source: Source | null;
    evidence: Record<string, number | string>;
    explanation: string;
    advice: string;
  }
  interface Diagnosis {
    findings?: Finding[];
    remarks?: Finding[];
    not_applied?: { kinds: string[]; advice: string }[];
    origin: Origin | null;
    other_origins?: OtherOrigin[];
    set_aside: SetAside[];
    notes: string[];
  }
  interface Curve {
    name: string;
    iterations: number[];
    mean: (number | null)[];
    low: (number | null)[];
    high: (number | null)[];
  }
  interface Plot {
    title: string;
    curves: Curve[];
  }
  interface LayerMap {
    kind: "output" | "gradient" | "weight";
    rank: number;
    layers: string[];
    iterations: number[];
    values: (number | null)[][];
    non_finite: [row: number, column: number][];
  }
  interface Trends {
    job: number | null;
    training: Plot[];
    layers: LayerMap[];
    evidence: Plot[][];
  }
  interface Side {
    dump: number;
    rank: number | null;
    iteration: number | null;
    slice?: string | null;
  }
  interface PairAlignment {
    left_slice: string | null;
    right_slice: string | null;
    right_axes: number[] | null;
    scaled: boolean;
  }
  interface Metrics {
    basis: "values" | "statistics";
    max_abs_error: Float | null;
    max_abs_error_at: number[] | null;
    rel_l2_error: Float | null;
    cosine: Float | null;
    non_finite_mismatches: number | null;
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
    paired_by: "mapping" | "name" | "order" | "value" | null;
    alignment: PairAlignment | null;
    metrics: Metrics | null;
    carried_error: Float | null;
    tolerance: Float | null;
    note: string | null;
  }
  interface Divergence extends Located {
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
    explanation: string;
  }
  interface PairSummary {
    node: string;
    io: Pair["io"];
    slot: string;
    left_id: number;
    iteration: number | null;
    rank: number;
    status: Pair["status"];
    basis: Metrics["basis"] | null;
    error: Float | null;
    note: string | null;
  }
  interface Layer {
    name: string;
    identical: number;
    changed: number;
    left_only: number;
    right_only: number;
    worst: PairSummary | null;
  }
  interface Comparison {
    final?: PairSummary | null;
    worst?: PairSummary[];
    misshaped?: PairSummary[];
    left_only?: string[];
    right_only?: string[];
    layers?: Layer[];
    suggested_mapping?: Record<string, string>;
    first_divergence: Divergence | null;
    matched: number;
    unmatched: number;
    statuses: Record<string, number>;
    notes: string[];
  }
}
