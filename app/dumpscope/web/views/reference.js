// An OpenAPI document as a page: routes with their parameters and a curl line, then the schemas.

import { h } from "../core/dom.js";
import { ROOT } from "../core/token.js";
import { card, muted, prose, table } from "../parts/layout.js";

/** @import { Child } from "../core/dom.js" */
/**
 * @typedef {{$ref?: string, type?: string, anyOf?: Schema[], enum?: unknown[], const?: unknown, items?: Schema,
 *   additionalProperties?: Schema | boolean, properties?: Record<string, Schema>, required?: string[],
 *   default?: unknown, description?: string, minimum?: number, maximum?: number}} Schema
 * @typedef {{description?: string, required?: boolean, content?: Record<string, {schema?: Schema}>}} Body
 * @typedef {{name: string, in?: string, required?: boolean, description?: string, schema: Schema}} Field
 * @typedef {{operationId: string, summary: string, description?: string, tags?: string[], security?: unknown[],
 *   parameters?: Field[], requestBody?: Body, responses: Record<string, Body>}} Operation
 * @typedef {{info: {version: string}, paths: Record<string, Record<string, Operation>>,
 *   components: {schemas: Record<string, Schema>}}} OpenApi
 */

const CONVENTIONS =
  "Send the token as `Authorization: Bearer TOKEN`. A list is `{items, next, seq}`: pass `next` as `cursor` for the " +
  "following page. Starting a job answers 202, and `GET /api/v1/jobs/{id}?wait=60` waits for its end. An error is a " +
  'problem document whose `detail` names the cause. Non-finite numbers are the strings `"NaN"`, `"Infinity"` and ' +
  '`"-Infinity"`; `null` means unknown or none. In the curl lines, replace the id 1 and each word in capitals.';

/** @param {string} pointer */
const nameIn = (pointer) => pointer.slice(pointer.lastIndexOf("/") + 1);
/** Generic records have names such as `Page_Dump_`. @param {string} name */
const readable = (name) => name.replace(/_(\w+)_$/, "[$1]");

/** @param {OpenApi} api */
export function reference(api) {
  const routes = Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method: method.toUpperCase(), operation })),
  );
  const byTag = [...Map.groupBy(routes, (route) => route.operation.tags?.[0] ?? "other")];
  const schemas = Object.entries(api.components.schemas).map(([name, schema]) =>
    h(
      "details",
      { class: "route", id: name },
      h("summary", "", h("code", "", readable(name))),
      h("div", "stack", h("p", "", prose(schema.description)), schema.properties ? properties(schema) : typeOf(schema)),
    ),
  );
  const sections = [
    ...byTag.map(([tag, some]) =>
      card(
        tag,
        null,
        some.map((each) => route(api, each.method, each.path, each.operation)),
      ),
    ),
    card("schemas", null, schemas),
  ];
  for (const section of sections) section.id = section.ariaLabel ?? "";
  const contents = h(
    "nav",
    { class: "contents", "aria-label": "Contents" },
    sections.map(({ id }) => h("a", { href: `#${id}` }, id)),
  );
  const intro = h(
    "header",
    "heading",
    h("h1", "", "HTTP API ", muted(api.info.version)),
    h("p", "prose", prose(CONVENTIONS)),
  );
  return h("div", "reference", contents, h("div", "", intro, sections));
}

/** @param {OpenApi} api @param {string} method @param {string} path @param {Operation} operation */
function route(api, method, path, operation) {
  const pointer = [operation.requestBody?.content?.["application/json"]?.schema ?? {}].flatMap(
    (schema) => schema.anyOf ?? schema,
  )[0].$ref;
  const body = pointer ? api.components.schemas[nameIn(pointer)] : null;
  const answers = Object.entries(operation.responses).map(([status, answer]) => ({ status, ...answer }));
  return h(
    "details",
    { class: "route", id: operation.operationId },
    h(
      "summary",
      "",
      h("span", `method ${method === "GET" ? "reads" : "writes"}`, method),
      h("code", "", path),
      muted(operation.summary.toLowerCase()),
    ),
    h(
      "div",
      "stack",
      operation.description && h("p", "prose", prose(operation.description)),
      h("pre", "", curl(api, method, path, operation, body)),
      operation.parameters && fields("Parameter", operation.parameters),
      body && properties(body, "Body field"),
      table(answers, [
        ["Status", (answer) => answer.status],
        [
          "Answer",
          (answer) =>
            Object.entries(answer.content ?? {}).map(([kind, { schema }]) =>
              h("div", "", schema && Object.keys(schema).length ? [typeOf(schema), " "] : null, muted(kind)),
            ),
        ],
        ["", (answer) => prose(answer.description), "wrap"],
      ]),
    ),
  );
}

/** @param {OpenApi} api @param {string} method @param {string} path @param {Operation} operation @param {Schema | null} body */
function curl(api, method, path, operation, body) {
  const words = [
    "curl",
    method !== "GET" && `-X ${method}`,
    operation.security?.length !== 0 && '-H "Authorization: Bearer $DUMPSCOPE_TOKEN"',
    `'${new URL(path.slice(1).replaceAll("{id}", "1"), ROOT)}'`,
    body && `-H 'Content-Type: application/json' -d '${JSON.stringify(example(api, body, ""))}'`,
  ];
  return words.filter(Boolean).join(" ");
}

/** The least that a schema requires. @param {OpenApi} api @param {Schema} schema @param {string} name @returns {unknown} */
function example(api, schema, name) {
  if (schema.$ref) return example(api, api.components.schemas[nameIn(schema.$ref)], name);
  if (schema.anyOf) return example(api, schema.anyOf[0], name);
  if (schema.type === "object")
    return Object.fromEntries(
      (schema.required ?? []).map((each) => [each, example(api, schema.properties?.[each] ?? {}, each)]),
    );
  return schema.type === "string" ? name.toUpperCase() : 1;
}

/** @param {Schema} schema */
function properties(schema, title = "Field") {
  const listed = Object.entries(schema.properties ?? {});
  return fields(
    title,
    listed.map(([name, each]) => ({ name, schema: each, required: schema.required?.includes(name) })),
  );
}

/** @param {string} title @param {Field[]} listed */
function fields(title, listed) {
  return table(listed, [
    [title, (field) => [h("code", "", field.name), field.in && field.in !== "query" && muted(` ${field.in}`)]],
    ["Type", (field) => typeOf(field.schema), "wrap"],
    ["Default", (field) => (field.required ? muted("required") : h("code", "", JSON.stringify(field.schema.default)))],
    ["", (field) => prose(field.description ?? field.schema.description), "wrap"],
  ]);
}

/** @param {Schema} schema @returns {Child} */
function typeOf(schema) {
  if (schema.$ref) return h("a", { href: `#${nameIn(schema.$ref)}` }, readable(nameIn(schema.$ref)));
  if (schema.anyOf) return schema.anyOf.map((each, index) => [index > 0 && " or ", typeOf(each)]);
  if (schema.enum || "const" in schema) return h("code", "", (schema.enum ?? [schema.const]).join(" | "));
  if (schema.items) return ["list of ", schema.items.anyOf ? ["(", typeOf(schema.items), ")"] : typeOf(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["map to ", typeOf(schema.additionalProperties)];
  const bounded = schema.minimum !== undefined && schema.maximum !== undefined;
  return [schema.type ?? "any", bounded && muted(` ${schema.minimum} to ${schema.maximum}`)];
}
