//! `${VAR}` and `${file:PATH}` inside strings. A `$` without a brace is itself, and `$${` is a literal `${`.

/// The error is a cause and a fix. Neither quotes `template`, which may hold a password.
pub fn expand(template: &str) -> Result<String, (String, String)> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let Some((reference, after)) = after.split_once('}') else {
            return Err((
                "a `${` is never closed".into(),
                "close it with `}`, or write `$${` for the text `${`".into(),
            ));
        };
        expanded.extend([before, &look_up(reference)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn look_up(reference: &str) -> Result<String, (String, String)> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text = std::fs::read_to_string(path).map_err(|cause| {
            (format!("cannot read `{path}`: {cause}"), "create it, or correct the path".into())
        })?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    }
    if reference.is_empty() || !reference.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err((
            "a `${...}` names neither a variable nor a file".into(),
            "write `${NAME}` or `${file:PATH}`, or `$${` for the text `${`".into(),
        ));
    }
    std::env::var(reference).map_err(|_| {
        (format!("the environment variable {reference} is not set"), format!("export {reference}=..."))
    })
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn only_braces_expand() {
        let name = env!("CARGO_PKG_NAME");
        assert_eq!(expand("a${CARGO_PKG_NAME}b${CARGO_PKG_NAME}").unwrap(), format!("a{name}b{name}"));
        assert_eq!(expand("pa$word $ConnectionString $${x}").unwrap(), "pa$word $ConnectionString ${x}");
    }

    #[test]
    fn a_file_is_read_without_its_bom_and_line_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}s3cret ${X}\r\n").unwrap();
        assert_eq!(expand(&format!("${{file:{}}}", file.path().display())).unwrap(), "s3cret ${X}");
    }

    #[test]
    fn errors_never_quote_the_text_around() {
        for template in ["hunter2${", "hunter2${OUTBOXD_UNSET}", "${hunter2!}"] {
            assert!(!format!("{:?}", expand(template).unwrap_err()).contains("hunter2"));
        }
    }
}
