//! A module's directives, and the statements of its kernels.

use std::collections::HashMap;

use super::instructions;
use super::kernel::{Action, Condition, Kernel, Space};
use super::scope::{Scope, Symbol, Variable};
use super::statement::{Requirements, Statement};
use super::syntax::{Result, Tokens};
use super::types::Type;

/// The last version of the ISA that the driver takes.
pub const NEWEST_VERSION: u32 = 90;

/// Each target, with the version of the ISA that first has it.
const TARGETS: [(u32, u32); 9] =
    [(70, 60), (72, 61), (75, 63), (80, 70), (86, 71), (87, 74), (89, 78), (90, 78), (100, 86)];

const MOST_STATIC_SHARED: usize = 48 << 10;

/// What a module's first lines ask of the driver and the card.
pub fn requirements(text: &str) -> Result<Requirements> {
    with_line(text, header)
}

pub fn parse(text: &str) -> Result<Vec<Kernel>> {
    with_line(text, module)
}

fn with_line<'a, T>(text: &'a str, parse: fn(&mut Tokens<'a>) -> Result<T>) -> Result<T> {
    let mut tokens = Tokens::new(text);
    parse(&mut tokens).map_err(|why| format!("line {}: {why}", tokens.line))
}

fn header(tokens: &mut Tokens<'_>) -> Result<Requirements> {
    tokens.expect(".version")?;
    let version = tokens.take().replace('.', "").parse().map_err(|_| "the version is not a number")?;
    tokens.expect(".target")?;
    let name = tokens.take();
    let known = TARGETS.iter().find(|(target, _)| name == format!("sm_{target}"));
    let &(target, _) = known
        .filter(|(_, first)| version >= *first)
        .ok_or_else(|| format!("this version of the ISA has no target `{name}`"))?;
    tokens.expect(".address_size")?;
    tokens.expect("64")?;
    Ok(Requirements { version, target })
}

fn module(tokens: &mut Tokens<'_>) -> Result<Vec<Kernel>> {
    let (module, mut variables, mut kernels) = (header(tokens)?, HashMap::new(), Vec::<Kernel>::new());
    loop {
        match tokens.take() {
            "" => return Ok(kernels),
            ".visible" | ".extern" | ".weak" => {}
            ".pragma" => pragma(tokens)?,
            ".shared" => {
                variables.extend([variable(tokens, Space::Shared)?]);
                tokens.expect(";")?;
            }
            ".entry" => {
                let name = tokens.name()?;
                if kernels.iter().any(|kernel| kernel.name == name) {
                    return Err(format!("`{name}` is defined twice"));
                }
                kernels.push(entry(tokens, module, Scope::new(name, &variables))?);
            }
            other => return Err(format!("the test driver knows no directive `{other}`")),
        }
    }
}

fn pragma(tokens: &mut Tokens<'_>) -> Result {
    tokens.list(|tokens| Ok(tokens.take()))?;
    tokens.expect(";")
}

fn kind(tokens: &mut Tokens<'_>) -> Result<Type> {
    let name = tokens.take();
    name.strip_prefix('.').and_then(Type::named).ok_or_else(|| format!("`{name}` is not a type"))
}

fn count(tokens: &mut Tokens<'_>) -> Result<usize> {
    u32::try_from(tokens.integer()?).map(|count| count as usize).map_err(|error| error.to_string())
}

fn variable<'a>(tokens: &mut Tokens<'a>, space: Space) -> Result<(&'a str, Variable)> {
    let alignment = if tokens.eat(".align") { count(tokens)? } else { 1 };
    let element = kind(tokens)?.bytes();
    // What a pointer points to is only a hint.
    while tokens.peek().starts_with('.') {
        if tokens.take().ends_with(".align") {
            count(tokens)?;
        }
    }
    let (name, mut bytes) = (tokens.name()?, Some(element));
    if tokens.eat("[") {
        bytes = if space == Space::Shared && tokens.peek() == "]" {
            None
        } else {
            Some(element * count(tokens)?)
        };
        tokens.expect("]")?;
    }
    Ok((name, Variable { space, alignment: alignment.max(element).max(1), bytes }))
}

fn entry<'t: 'a, 'a>(tokens: &mut Tokens<'t>, module: Requirements, mut scope: Scope<'a>) -> Result<Kernel> {
    if tokens.eat("(") && !tokens.eat(")") {
        tokens.list(|tokens| {
            tokens.expect(".param")?;
            variable(tokens, Space::Parameter)
                .and_then(|(name, variable)| scope.declare_variable(name, variable))
        })?;
        tokens.expect(")")?;
    }
    while !tokens.eat("{") {
        let directive = tokens.take();
        if directive == ".pragma" {
            pragma(tokens)?;
            continue;
        }
        let numbers = tokens.list(count)?;
        let sizes = [0, 1, 2].map(|axis| numbers.get(axis).map_or(1, |&size| size as u32));
        match directive {
            ".reqntid" if scope.kernel.most_threads.is_none() => scope.kernel.required_threads = Some(sizes),
            ".maxntid" if scope.kernel.required_threads.is_none() => {
                scope.kernel.most_threads = Some(sizes.iter().product());
            }
            ".minnctapersm" | ".maxnreg" => {}
            _ => return Err(format!("`{directive}` cannot come here")),
        }
    }
    body(tokens, module, &mut scope)?;
    let kernel = scope.finish();
    // Such a limit on parameters was raised in version 8.1.
    let most_parameters = if module.version >= 81 { 32_764 } else { 4352 };
    if kernel.static_shared > MOST_STATIC_SHARED {
        return Err(format!(
            "`{}` has more than {MOST_STATIC_SHARED} bytes of static shared memory",
            kernel.name
        ));
    } else if kernel.parameters.last().is_some_and(|last| last.end > most_parameters) {
        return Err(format!("`{}` has more than {most_parameters} bytes of parameters", kernel.name));
    }
    Ok(kernel)
}

fn body<'t: 'a, 'a>(tokens: &mut Tokens<'t>, module: Requirements, scope: &mut Scope<'a>) -> Result {
    let (mut labels, mut branches) = (HashMap::new(), Vec::new());
    scope.open();
    loop {
        let (mut word, mut guard) = (tokens.take(), None);
        if word == "@" {
            let (is_negated, name) = (tokens.eat("!"), tokens.name()?);
            let Symbol::Register(row, Type::Pred) = scope.find(name)? else {
                return Err(format!("`{name}` is not a predicate"));
            };
            (word, guard) = (tokens.name()?, Some(Condition { row, is_negated }));
        }
        match word {
            "" => return Err("the kernel does not end".to_owned()),
            "{" => scope.open(),
            "}" if scope.close() => break,
            "}" => {}
            ".pragma" => pragma(tokens)?,
            ".reg" => registers(tokens, scope)?,
            ".shared" | ".local" => {
                let (name, variable) =
                    variable(tokens, if word == ".local" { Space::Local } else { Space::Shared })?;
                scope.declare_variable(name, variable)?;
                tokens.expect(";")?;
            }
            _ if tokens.eat(":") => {
                if labels.insert(word, scope.kernel.code.len()).is_some() {
                    return Err(format!("the label `{word}` is defined twice"));
                }
            }
            _ => {
                let line = tokens.line;
                let operands =
                    if tokens.peek() == ";" { Vec::new() } else { tokens.list(Tokens::operand)? };
                tokens.expect(";")?;
                let mut modifiers: Vec<_> = word.split('.').collect();
                let (name, operands) = (modifiers.remove(0), operands.into_iter());
                let statement = Statement { name, modifiers, operands, guard, line, module, scope };
                let label = instructions::decode(statement).map_err(|why| format!("`{word}`: {why}"))?;
                branches.extend(label.map(|label| (scope.kernel.code.len() - 1, label)));
            }
        }
    }
    for (at, label) in branches {
        let target = labels.get(label).ok_or_else(|| format!("there is no label `{label}`"))?;
        scope.kernel.code[at].action = Action::Branch(*target);
    }
    scope.kernel.code.push(super::kernel::Instruction {
        action: Action::Exit,
        guard: None,
        line: tokens.line,
    });
    Ok(())
}

fn registers<'t: 'a, 'a>(tokens: &mut Tokens<'t>, scope: &mut Scope<'a>) -> Result {
    let kind = kind(tokens)?;
    if matches!(kind, Type::Bf16 | Type::Bf16x2 | Type::Tf32) {
        return Err(format!("a register cannot be {kind}"));
    }
    tokens.list(|tokens| {
        let (name, mut family) = (tokens.name()?, None);
        if tokens.eat("<") {
            family = Some(count(tokens)?);
            tokens.expect(">")?;
        }
        scope.declare_registers(name, family, kind)
    })?;
    tokens.expect(";")
}
