"""Lists every public name of the installed Dumpscope: routes, fields, flags, settings and Python names."""

import inspect

import typer
from pydantic import BaseModel

import dumpscope
from dumpscope import cli, client, dbg_services, errors
from dumpscope.model.comparison import Comparison
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import CheckResult, IndexResult, SummariseResult
from dumpscope.settings import Settings

# Pydantic's own members, and the connection that an object keeps.
NOT_OURS = {*dir(BaseModel), "connection"}


def public_names(api):
    """`api` is a running server."""
    document = api.get(f"{api.url}/openapi.json").json()
    names = {*http_names(document), *result_names(), *command_names(), *python_names()}
    names |= {f"setting {name}" for name in Settings.model_fields}
    for condition in api.all("/conditions"):
        title = f"condition {condition['number']} {condition['name']}"
        names |= {title, *(f"{title} {parameter['name']}" for parameter in condition["parameters"])}
    metrics = api.get(f"{api.url}/metrics").text.splitlines()
    return names | {f"metric {line.split()[2]}" for line in metrics if line.startswith("# TYPE dumpscope_")}


def fields(schema, definitions, path, seen=()):
    """Each field and enumerated value by its path, so that renaming a class changes nothing."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name not in seen:
            yield from fields(definitions[name], definitions, path, (*seen, name))
        return
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from fields(child, definitions, f"{path}.{name}", seen)
    for child in *schema.get("anyOf", ()), schema.get("items"), schema.get("propertyNames"):
        if child:
            yield from fields(child, definitions, path, seen)


def http_names(document):
    definitions = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", ()):
                yield f"{route} ?{parameter['name']}"
                yield from fields(parameter["schema"], definitions, f"{route} ?{parameter['name']}")
            bodies = {status: body for status, body in operation["responses"].items() if status.startswith("2")}
            for status, body in (bodies | {"body": operation.get("requestBody", {})}).items():
                for media_type, content in body.get("content", {}).items():
                    yield f"{route} {status} {media_type}"
                    yield from fields(content.get("schema", {}), definitions, f"{route} {status} ")


def result_names():
    for kind, record in {
        "index": IndexResult,
        "check": CheckResult,
        "diagnose": Diagnosis,
        "compare": Comparison,
        "summarise": SummariseResult,
    }.items():
        schema = record.model_json_schema(mode="serialization")
        yield from fields(schema, schema.get("$defs", {}), f"result of {kind} ")


def command_names():
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield f"dumpscope {name}"
        options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
        yield from (f"dumpscope {name} {flag}" for option in options for flag in (*option.opts, *option.secondary_opts))


def python_names():
    exported = {module: module.__all__ for module in (dumpscope, client, dbg_services)}
    exported[errors] = [name for name, value in vars(errors).items() if getattr(value, "slug", None)]
    for module, names in exported.items():
        for name in names:
            value, title = getattr(module, name), f"{module.__name__}.{name}"
            yield title
            yield from keywords(title, value)
            if module is errors:
                yield f"{title} {value.status} {value.slug}"
            elif inspect.isclass(value):
                members = {*dir(value), *getattr(value, "model_fields", ())} - NOT_OURS
                for member in (member for member in members if not member.startswith("_")):
                    yield f"{title}.{member}"
                    yield from keywords(f"{title}.{member}", getattr(value, member, None))


def keywords(title, value):
    """A function's or constructor's parameters, with the keys that its `**options` take."""
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function):
        return
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and "Unpack" in str(parameter.annotation):
            (options,) = eval(parameter.annotation, function.__globals__).__args__
            yield from (f"{title}({key})" for key in options.__annotations__)
        elif name != "self" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield f"{title}({name})"
