//! Reading the text form.

use precast_graph::{Builder, Graph, Op, ParseError, parse, tensor_of};
use precast_tensor::{DType, Tensor};

const EVERY_PRIMITIVE: &str = r#"%0: f32[s0, 4] = input(0)
%1: f32[3, 3] = constant(..)  # a \"name\"\n  # with \\ and é\u{7f}
%2: i64[2] = sizes(div(s0+1,2), -min(s0,v1))
%3: i64[s0] = iota
%4: f32[s0, 4] = expm1 %0
%5: f32[s0, 4] = pow %0, %4
%6: bool[s0, 4] = lessorequal %0, %5
%7: f32[s0, 4] = muladd %0, %4, %5
%8: f32[s0, 4] = select %6, %0, %7
%9: i32[s0, 4] = cast %8
%10: i32[s0, 4] = bitcast %8
%11: i32[s0, 4] = quantise %0, %4, %9
%12: f32[s0, 4] = dequantise %9, %4, %10
%13: i32[s0, 4] = requantise(twice) %9, %10, %11
%14: f32[1, s0, 4] = reshape %0
check(s0 == 5, "{left} \"rows\")  # are not 5")  # checked
%16: f32[5, 4] = respell %0
%17: f32[4, 5] = transpose(1, 0) %16
%18: f32[s0, 2] = slice(s0-1::-1, 0::2) %0
%19: f32[3, s0, 4] = broadcast %14
%20: f32[4, 2, 2] = windows(1, stride 2 dilation 2) %17
%21: f32[] = constant(-inf)
%22: f32[s0+1, 6] = pad(1, 0) %0, %21
%23: f32[2*s0, 4] = concat(0) %0, %4
%24: f32[1, 1] = reduce.product(0, 1) %0
%25: f32[s0, 4] = scan.min(1) %0
%26: f32[s0, 5] = matmul %0, %17
%27: f32[2, 1, 2, 1] = constant(-0.0, NaN, 0xffc00001, 1e-45)
%28: f32[3, s0, 2] = conv(stride 1) %19, %27
%29: f32[s0, 4] = gather(axis 0, index 0) %0, %9
%30: f32[s0, 4] = scatter(index 0, axis 1) %0, %4, %9
%31: f32[s0, 4] = scatter.sum(index 0, axis 1) %0, %4, %9
%32: i64[s0, 4] = sort.up %0
%33: i64[s0, 4] = sort.down %0
%34: bool[2] = constant(0, 1)
%35: i64[2] = compact %34
%36: i64[] = constant(-9223372036854775807)
bind(v1) %36
%38: bool[] = constant(1)
%39 = while(s2 < s0, carries 1) %38
  %0: bool[] = input(0)
  %1 = if(s2-1) %0
    %0: bool[] = input(0)
    %1: bool[] = not %0
    return %1
  else
    %0: bool[] = input(0)
    %1 = loop(s3 < 2, carries 1) %0
      %0: bool[] = input(0)
      return %0
    return %0
  %2: bool[] = result(0) %1
  return %2, %0
%40: bool[s0] = result(1) %39
%41: i64[s0, 2] = sort.up %0
%42: f32[s0, 2] = forest.max(leaf(), leaf(0: 0.5, 1: -2.0), if 3 <= -inf or nan then 0 else 1, if 0 <= 0.1 then 2 else 1) roots(3, 1) %0
return %40, %0
"#;

fn read(text: &str) -> Result<Graph, ParseError> {
    parse(text, &mut |dtype, shape| tensor_of(dtype, &shape[..], &vec![2.0; shape.iter().product()]))
}

#[test]
fn every_primitive_is_read_as_it_is_written() {
    let graph = read(EVERY_PRIMITIVE).unwrap();
    assert_eq!(graph.to_string(), EVERY_PRIMITIVE);
    assert_eq!(graph.nodes[1].op, Op::Constant(tensor_of(DType::F32, [3, 3], &[2.0; 9])));
    assert_eq!(&*graph.nodes[1].origin, "a \"name\"\n  # with \\ and é\x7f");
}

#[test]
fn constants_of_every_type_keep_their_bits() {
    for &dtype in DType::ALL {
        let codes = (0..256u64).map(|n| n.wrapping_mul(0x0101_0101_0101_0101) >> (64 - dtype.bits()));
        let tensor = match dtype.is_float() {
            true => {
                let bytes = codes.flat_map(|code| code.to_le_bytes().into_iter().take(dtype.bytes()));
                Tensor::from_bytes(dtype, vec![256], bytes.collect()).unwrap()
            }
            false => precast_graph::integer_tensor(dtype, vec![256], codes.map(i128::from)),
        };
        let mut g = Builder::importing();
        let constant = g.constant(tensor);
        let graph = g.into_graph(vec![constant]);
        assert_eq!(read(&format!("{graph:#}")), Ok(graph), "{dtype}");
    }
}

#[test]
fn bad_text_gets_an_error_with_its_line() {
    for (rest, message) in [
        ("", "line 3: the text ends before the graph's `return`"),
        ("%y: f32[2] = frob %x", "line 4: `frob` is not a primitive"),
        ("%y: f33[2] = neg %x", "line 4: expected an element type at `f33[2] = neg %x`"),
        ("%y: f32[2", "line 4: expected `]` before the end of the line"),
        ("%y: f32[-2] = constant(..)", "line 4: the shape [-2] has a negative size"),
        ("%y: f32[2] = neg %y", "line 4: %y is not defined"),
        ("%x: f32[2] = neg %x", "line 4: %x is defined twice"),
        ("%y: f32[3] = neg %x", "line 4: neg cannot make f32[3] from (f32[2])"),
        (
            "%y: f32[1, 2] = reshape %x\n%z: f32[1, 1] = forest.sum(if 0 <= 1.0 then 0 else 0) roots(0) %y",
            "line 5: forest.sum(if 0 <= 1.0 then 0 else 0) roots(0) cannot make f32[1, 1] from (f32[1, 2])",
        ),
        ("%y: u8[2] = constant(1, 256)", "line 4: expected a value of u8 at `256)`"),
        ("%y: u8[2] = constant(1)", "line 4: 1 elements cannot make u8[2]"),
        ("%y: u8[] = input(0)", "line 4: input 0 comes twice"),
        ("%y: u8[] = input(2)\nreturn", "line 5: the inputs' numbers have a gap"),
        ("%y = if(1)\nreturn %x", "line 5: %x is not defined"),
        ("%y = loop(s0 < 2, carries 0) %x\nreturn", "line 4: the body takes 0 values"),
        (&"%y = if(1)\n".repeat(1000), "line 132: bodies nest more than 128 deep"),
        ("return %x %x", "line 4: expected the end of the line at `%x`"),
        ("return\nreturn", "line 5: there is more after the graph's `return`"),
    ] {
        let text = format!("# A comment.\n\n%x: f32[2] = input(0)\n{rest}");
        assert_eq!(read(&text).unwrap_err().to_string(), message);
    }
}

#[test]
fn text_that_is_cut_short_is_refused() {
    let end = EVERY_PRIMITIVE.rfind("return").unwrap();
    for (length, _) in EVERY_PRIMITIVE[..end].char_indices() {
        assert!(read(&EVERY_PRIMITIVE[..length]).is_err(), "after {length} bytes");
    }
}
