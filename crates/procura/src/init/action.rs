//! Drafting one OpenAPI operation as a catalog action that is switched off.
//!
//! The draft is as narrow as it can be. Only what the bank's API requires becomes an argument, and no field of the
//! response is shown to agents. Everything else is written as comments, for the engineer to choose from.

use std::collections::{BTreeMap, VecDeque};

use procura_rules::catalog::UNANSWERED;
use serde_json::Value;

use super::document::{ApiOperation, OpenApiDocument, entries, get, list, text};
use super::outcome;
use super::schema::{FlatSchema, MAX_KEY_BYTES, SchemaWalker};
use super::toml_text::{NameAllocator, excerpt, inline, key, quoted, snake_case};

const MAX_PARAMETERS: usize = 100;
const MAX_OPTIONAL: usize = 60;
const MAX_FIELDS: usize = 80;
const MAX_NESTING: usize = 5;
const MAX_OPTIONAL_NESTING: usize = 2;
/// OpenAPI ignores parameters for these, and the gateway sets them itself.
const OWN_HEADERS: [&str; 3] = ["accept", "content_type", "authorization"];
const CURSOR_PARAMETERS: [&str; 6] =
    ["cursor", "after_cursor", "next_cursor", "page_token", "next_token", "after"];
const CURSOR_FIELDS: [&str; 4] = ["next_cursor", "after_cursor", "next_page_token", "next_token"];

/// An action while it is being drafted.
struct ActionDraft<'d> {
    document: &'d OpenApiDocument,
    walk: SchemaWalker<'d>,
    /// The names that this action's arguments have taken.
    names: NameAllocator,
    /// How many optional arguments have been met, which [`MAX_OPTIONAL`] limits.
    optional: usize,
    /// This and the fields below hold lines of TOML, each for the table of the same name.
    request: Vec<String>,
    headers: Vec<String>,
    query: Vec<String>,
    body: Vec<String>,
    input: Vec<String>,
}

/// A field of the request's body that is still to be drafted.
struct BodyField<'d> {
    /// The names that lead to the field from the top of the body.
    path: Vec<&'d str>,
    schema: &'d Value,
    /// Whether the field and every object above it are required.
    is_required: bool,
}

/// A field of the response that is still to be looked into.
struct ResponseField<'d> {
    /// As the catalog writes it, such as `data[].id`.
    path: String,
    schema: &'d Value,
    depth: usize,
}

/// Returns the lines of TOML for the action `name`.
pub(super) fn draft<'d>(
    document: &'d OpenApiDocument,
    operation: &ApiOperation<'d>,
    name: &str,
) -> Vec<String> {
    let mut action = ActionDraft {
        document,
        walk: SchemaWalker::new(document),
        names: NameAllocator::without(&["cursor", "idempotency_key"]),
        optional: 0,
        request: Vec::new(),
        headers: Vec::new(),
        query: Vec::new(),
        body: Vec::new(),
        input: Vec::new(),
    };
    let reply = success_response(document, operation);
    let fields = fields(document, reply);
    action.parameters(operation, next_page(reply, &fields));
    action.body(document.resolve(get(operation.fields, "requestBody")));

    let route = format!("{} {}", operation.method.to_uppercase(), excerpt(operation.path, 200));
    let title = text(operation.fields, "summary").or(operation.id()).unwrap_or(&route);
    let description = text(operation.fields, "description").unwrap_or(title);
    let mut notes: Vec<String> = operation.tags().map(|tag| format!("Tag: {}.", excerpt(tag, 60))).collect();
    notes.extend((get(operation.fields, "deprecated") == true).then(|| "Deprecated.".to_owned()));
    notes.extend(action.walk.is_truncated.then(|| "Its schemas hold more than is drafted here.".to_owned()));

    let mut lines = vec![String::new(), format!("# ---- {route}  {}", notes.join(" ")).trim_end().to_owned()];
    lines.extend([
        format!("[actions.{name}]"),
        "enabled = false".to_owned(),
        format!("imported = {}", quoted(&excerpt(operation.id().unwrap_or(&route), 220))),
        format!("title = {}", quoted(&excerpt(title, 80))),
        format!("description = {}", quoted(&excerpt(description, 400))),
    ]);
    let questions = ["scope", "changes", "money", "ownership", "idempotency"];
    lines.extend(questions.map(|question| format!("{question} = \"{UNANSWERED}\"")));
    lines.extend(action.request);
    lines.push("response = [".to_owned());
    lines.extend(fields.iter().map(|field| format!("  # {},", quoted(field))));
    lines.push("]".to_owned());
    if operation.method != "get" {
        lines.extend(outcome::draft(document, json_schema(reply).unwrap_or(&Value::Null)));
    }
    let tables = [
        ("request.headers", action.headers),
        ("request.query", action.query),
        ("request.body", action.body),
        ("input", action.input),
    ];
    for (table, members) in tables.into_iter().filter(|(_, members)| !members.is_empty()) {
        lines.extend([String::new(), format!("[actions.{name}.{table}]")]);
        lines.extend(members);
    }
    lines
}

fn is_idempotency_key(name: &str) -> bool {
    matches!(
        snake_case(name).trim_start_matches("x_"),
        "idempotency_key" | "idempotency_id" | "idempotency_token"
    )
}

/// One `key = value` line, which is commented out unless it is required.
fn line(is_required: bool, location: &str, value: &str) -> String {
    format!("{}{location} = {value}", if is_required { "" } else { "# " })
}

impl<'d> ActionDraft<'d> {
    fn parameters(&mut self, operation: &ApiOperation<'d>, mut next_page: Option<String>) {
        // An operation's parameters override those of its path.
        let mut declared = BTreeMap::new();
        for listed in [operation.item, operation.fields].map(|owner| list(owner, "parameters")) {
            self.walk.is_truncated |= listed.len() > MAX_PARAMETERS;
            for parameter in listed.iter().take(MAX_PARAMETERS).map(|each| self.document.resolve(each)) {
                let name = text(parameter, "name").filter(|name| name.len() <= MAX_KEY_BYTES);
                declared.extend(text(parameter, "in").zip(name).map(|location| (location, parameter)));
            }
        }
        self.route(operation, &declared);
        for ((location, name), parameter) in declared {
            let is_required = get(parameter, "required") == true;
            match location {
                "header" if OWN_HEADERS.contains(&snake_case(name).as_str()) => {}
                "header" if is_idempotency_key(name) => {
                    self.headers.push(line(operation.method != "get", &key(name), "\"{operation.key}\""));
                }
                "header" => self.headers.push(line(is_required, &key(name), &quoted(UNANSWERED))),
                "query" => {
                    match next_page.take_if(|_| CURSOR_PARAMETERS.contains(&snake_case(name).as_str())) {
                        Some(next_page) => {
                            self.request.push(line(true, "request.next_page", &next_page));
                            self.query.push(line(true, &key(name), "\"{cursor}\""));
                        }
                        None => {
                            let placeholder = self.parameter(name, parameter, is_required);
                            self.query.extend(
                                placeholder
                                    .map(|placeholder| line(is_required, &key(name), &quoted(&placeholder))),
                            );
                        }
                    }
                }
                "path" => {}
                _ => self.request.push(format!(
                    "# Left out: the parameter {} in {}.",
                    quoted(name),
                    quoted(&excerpt(location, 40))
                )),
            }
        }
    }

    fn route(&mut self, operation: &ApiOperation<'d>, declared: &BTreeMap<(&'d str, &'d str), &'d Value>) {
        let literal = |text: &str| text.replace('{', "{{").replace('}', "}}");
        let mut route = format!("{} ", operation.method.to_uppercase());
        let mut rest = operation.path;
        // A name that stands twice in a path is one value.
        let mut placeholders = BTreeMap::new();
        while let Some((before, (name, after))) =
            rest.split_once('{').and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            let parameter = declared.get(&("path", name)).copied().unwrap_or(&Value::Null);
            route.push_str(&literal(before));
            route.extend(
                placeholders.entry(name).or_insert_with(|| self.parameter(name, parameter, true)).clone(),
            );
            rest = after;
        }
        self.request.push(line(true, "request.route", &quoted(&(route + &literal(rest)))));
    }

    fn parameter(&mut self, name: &str, parameter: &'d Value, is_required: bool) -> Option<String> {
        let schema = self.walk.flatten(get(parameter, "schema"));
        self.argument(name, &schema, text(parameter, "description"), is_required)
    }

    /// Declares an argument, and returns its placeholder, such as `{args.amount}`. Returns `None` once there are too
    /// many optional arguments.
    fn argument(
        &mut self,
        name: &str,
        flat: &FlatSchema<'d>,
        description: Option<&str>,
        is_required: bool,
    ) -> Option<String> {
        self.optional += usize::from(!is_required);
        if !is_required && self.optional > MAX_OPTIONAL {
            self.walk.is_truncated = true;
            return None;
        }
        let name = self.names.take(name);
        let mut schema = self.walk.argument(flat, 0);
        schema.extend(description.map(|text| ("description".to_owned(), excerpt(text, 160).into())));
        schema.extend((!is_required).then(|| ("optional".to_owned(), true.into())));
        schema.insert("ownership".to_owned(), UNANSWERED.into());
        self.input.push(line(is_required, &name, &inline(&schema.into())));
        Some(format!("{{args.{name}}}"))
    }

    fn body(&mut self, described: &'d Value) {
        if described.is_null() {
            return;
        }
        let Some(root) = json_schema(described)
            .map(|schema| self.walk.flatten(schema))
            .filter(|root| root.kind() == "object")
        else {
            self.request
                .push("# The document's body is not a JSON object. The gateway sends only JSON.".to_owned());
            return self.request.push(line(true, "request.body", &quoted(UNANSWERED)));
        };
        // All that is required first, and then level by level, so that a cut falls on what matters least.
        let mut pending = VecDeque::new();
        self.queue(&mut pending, &[], &root, true);
        while let Some(BodyField { path, schema, is_required }) =
            pending.pop_front().filter(|_| self.walk.step())
        {
            let flat = self.walk.flatten(schema);
            let location = path.iter().copied().map(key).collect::<Vec<_>>().join(".");
            let name = path.join("_");
            if flat.get("readOnly") == true {
                continue;
            } else if is_idempotency_key(&name) {
                self.body.push(line(true, &location, "\"{operation.key}\""));
            } else if flat.members().is_empty() {
                let placeholder = self.argument(&name, &flat, None, is_required);
                self.body.extend(
                    placeholder.map(|placeholder| line(is_required, &location, &quoted(&placeholder))),
                );
            } else {
                self.queue(&mut pending, &path, &flat, is_required);
            }
        }
    }

    /// Adds an object's members to `pending`: the required ones at the front, and the others at the back.
    fn queue(
        &mut self,
        pending: &mut VecDeque<BodyField<'d>>,
        path: &[&'d str],
        object: &FlatSchema<'d>,
        is_required: bool,
    ) {
        if path.len() >= if is_required { MAX_NESTING } else { MAX_OPTIONAL_NESTING } {
            self.walk.is_truncated = true;
            return;
        }
        let members = object.members().into_iter().map(|member| BodyField {
            path: [path, &[member.name]].concat(),
            schema: member.schema,
            is_required: is_required && member.is_required,
        });
        let (required, optional): (Vec<_>, Vec<_>) = members.partition(|field| field.is_required);
        required.into_iter().rev().for_each(|member| pending.push_front(member));
        pending.extend(optional);
    }
}

fn json_schema(message: &Value) -> Option<&Value> {
    let is_json = |media_type: &str| {
        media_type.len() <= MAX_KEY_BYTES && (media_type.contains("json") || media_type == "*/*")
    };
    let content =
        entries(message, "content").take(MAX_PARAMETERS).find(|(media_type, _)| is_json(media_type));
    content.map(|(_, media)| get(media, "schema"))
}

fn success_response<'d>(document: &'d OpenApiDocument, operation: &ApiOperation<'d>) -> &'d Value {
    let replies = get(operation.fields, "responses");
    let reply = ["200", "201", "202", "2XX", "default"].into_iter().find_map(|status| replies.get(status));
    reply.map_or(&Value::Null, |reply| document.resolve(reply))
}

/// The fields of a reply that hold one value each, the shallowest first.
fn fields(document: &OpenApiDocument, reply: &Value) -> Vec<String> {
    let mut walk = SchemaWalker::new(document);
    let mut found = Vec::new();
    let mut pending: VecDeque<_> = json_schema(reply)
        .map(|schema| ResponseField { path: String::new(), schema, depth: 0 })
        .into_iter()
        .collect();
    while let Some(ResponseField { path, schema, depth }) =
        pending.pop_front().filter(|_| walk.step() && found.len() < MAX_FIELDS)
    {
        let flat = walk.flatten(schema);
        match flat.kind() {
            "array" | "object" if depth >= MAX_NESTING || path.ends_with("[]") && flat.kind() == "array" => {}
            "array" => {
                let list = if path.is_empty() { "items" } else { &path };
                pending.push_back(ResponseField {
                    path: format!("{list}[]"),
                    schema: flat.get("items"),
                    depth: depth + 1,
                });
            }
            "object" => {
                let dot = if path.is_empty() { "" } else { "." };
                let is_nameable =
                    |name: &str| !name.is_empty() && !name.contains(['.', '[', ']', ' ', '*', '/']);
                let members = flat.members().into_iter().filter(|member| is_nameable(member.name));
                pending.extend(members.map(|member| ResponseField {
                    path: format!("{path}{dot}{}", member.name),
                    schema: member.schema,
                    depth: depth + 1,
                }));
            }
            _ if path.is_empty() => {}
            _ => found.push(path),
        }
    }
    found.sort();
    found
}

/// The value for `request.next_page`, where the reply has a cursor under a usual name.
fn next_page(reply: &Value, fields: &[String]) -> Option<String> {
    let is_cursor = |name: &str| CURSOR_FIELDS.contains(&snake_case(name).trim_start_matches("x_"));
    let mut headers = entries(reply, "headers").take(MAX_PARAMETERS);
    if let Some((name, _)) = headers.find(|(name, _)| name.len() <= MAX_KEY_BYTES && is_cursor(name)) {
        return Some(format!("{{ header = {} }}", quoted(name)));
    }
    let mut single = fields.iter().filter(|field| !field.contains("[]"));
    single.find(|field| field.rsplit('.').next().is_some_and(is_cursor)).map(|field| quoted(field))
}
