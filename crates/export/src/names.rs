//! The only ways in which text from a model or a user gets into C.

/// The words of C and C++, and the macro, that no field can be called.
const KEYWORDS: &str = "NULL _Bool _Complex _Imaginary char8_t char16_t char32_t co_await co_return co_yield \
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl \
    concept const consteval constexpr constinit const_cast continue decltype default delete do double \
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable \
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct \
    switch template this thread_local throw true try typedef typeid typename typeof union unsigned using \
    virtual void volatile wchar_t while xor xor_eq";

/// The longest string literal that every C99 compiler takes.
const LONGEST_LITERAL: usize = 4095;

pub fn is_identifier(name: &str) -> bool {
    !name.is_empty() && identifier(name) == name
}

pub fn is_keyword(name: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == name)
}

/// `name` with an underscore for each byte that an identifier cannot hold.
pub fn identifier(name: &str) -> String {
    let prefix = if name.starts_with(|first: char| !first.is_ascii_digit()) { "" } else { "_" };
    prefix
        .chars()
        .chain(name.bytes().map(|byte| if byte.is_ascii_alphanumeric() { byte as char } else { '_' }))
        .collect()
}

/// An initialiser for an array of `char` that holds `text`.
pub fn string(text: &str) -> String {
    // A question mark could begin a trigraph.
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\"'\\?".contains(&byte) => (byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    match text.len() <= LONGEST_LITERAL {
        true => format!("\"{}\"", escaped.collect::<String>()),
        false => format!("{{{}0}}", escaped.map(|byte| format!("'{byte}', ")).collect::<String>()),
    }
}
