//! What becomes of a tile's sums: the head of the epilogue by packed constants, and the rest as
//! any fused value is computed.

use precast_graph::{self as graph, Binary, Graph, Map, Op};
use precast_kernel::{self as kernel, Builder, Expression, Kernel, Statement, Type, Value};
use precast_tensor::{DType, Size};

use super::layer::{Known, Layer};
use super::rescale::{Rescale, Scale};
use super::tile::Panel;
use crate::codegen::{Context, Frame, Lanes};
use crate::fuse::Epilogue;

#[derive(Clone)]
pub struct Finish {
    rescale: Option<Rescale>,
    /// The nodes that the biases and `rescale` stand for.
    head: Vec<graph::Value>,
    rest: Epilogue,
    /// The type of the value that the rest starts from.
    dtype: DType,
    channels: Size,
    /// Whether the rest takes a vector's lanes one at a time.
    is_by_lane: bool,
}

impl Finish {
    /// Splits `epilogue`, and moves the constants that it first adds into the layer's biases.
    pub fn of(context: &Context, epilogue: &Epilogue, layer: &mut Layer) -> Self {
        let (graph, members) = (context.graph, &epilogue.members);
        let links = |&at: &usize| {
            let mut readers =
                members[at + 1..].iter().filter(|&&member| graph[member].inputs.contains(&members[at - 1]));
            graph[members[at]].inputs[0] == members[at - 1] && readers.next().is_none()
        };
        let chain = &members[1..=(1..members.len()).take_while(links).count()];
        let mut length = 0;
        while let Some(offsets) = chain.get(length).and_then(|&member| offsets(graph, member)) {
            layer.biases.iter_mut().zip(offsets).for_each(|(bias, offset)| *bias += offset);
            length += 1;
        }
        let rescale = Rescale::of(graph, &chain[length..], layer);
        length += rescale.as_ref().map_or(0, |(_, length)| *length);
        Self {
            rescale: rescale.map(|(rescale, _)| rescale),
            head: members[..length].to_vec(),
            rest: Epilogue { source: members[length], members: members[length..].to_vec() },
            dtype: graph[members[length]].ty.dtype,
            channels: layer.biases.len().into(),
            is_by_lane: false,
        }
    }

    /// The same, for an epilogue that has no vector form.
    pub fn lane_by_lane(&self) -> Self {
        Self { is_by_lane: true, ..self.clone() }
    }

    /// The value that is stored.
    pub fn root(&self) -> graph::Value {
        self.rest.end()
    }

    /// The constants that these channels need.
    pub fn pack(&self, channels: &[Option<usize>], lanes: usize) -> Vec<u8> {
        self.rescale.as_ref().map_or(Vec::new(), |rescale| rescale.pack(channels, lanes))
    }

    /// See [`Rescale::load`].
    pub fn load(&self, b: &mut Builder, packed: &Panel, ty: Type, lane: (usize, usize)) -> Option<Scale> {
        self.rescale.as_ref().map(|rescale| rescale.load(b, packed, ty, lane))
    }

    /// Finishes and stores the sums from one channel on, as far as there is `room` for them.
    pub fn store(
        &self,
        frame: &mut Frame,
        b: &mut Builder,
        (sums, scale): (Value, Option<Scale>),
        (position, channel): (&[Size], &Size),
        room: &Size,
    ) {
        self.head.iter().for_each(|&member| frame.credit(member));
        let codes =
            self.rescale.as_ref().zip(scale).map_or(sums, |(rescale, scale)| rescale.apply(b, sums, scale));
        let width = b.ty(codes).lanes;
        let mut conclude = |b: &mut Builder, codes: Value, first: Size| {
            let lanes = Lanes::new(b, &self.channels, first, b.ty(codes).lanes);
            let codes = b.convert(codes, self.dtype);
            frame.conclude(b, &self.rest, codes, &[position, &[lanes.position()]].concat(), &lanes);
        };
        let is_whole = b.size_less(width - 1, if self.is_by_lane { 0.into() } else { room.clone() });
        b.branch(is_whole, |b, is_whole| {
            if is_whole {
                return conclude(b, codes, channel.clone());
            }
            for lane in 0..if self.is_by_lane { width } else { width - 1 } {
                let exists = b.size_less(lane, room);
                b.when(exists, |b| {
                    let code = b.extract(codes, lane);
                    conclude(b, code, channel + lane);
                });
            }
        });
    }
}

/// What `value` adds to each channel of an integer sum, if that is all it does.
fn offsets(graph: &Graph, value: graph::Value) -> Option<Vec<i64>> {
    let node = Some(&graph[value]).filter(|node| node.ty.dtype == DType::I32)?;
    let sign = match node.op {
        Op::Map(Map::Binary(Binary::Add)) => 1,
        Op::Map(Map::Binary(Binary::Sub)) => -1,
        _ => return None,
    };
    Some(Known::of(graph, node.inputs[1])?.by_channel()?.into_iter().map(|offset| sign * offset).collect())
}

/// Whether every vector in `kernel` is one of the few that C for Helium has.
pub fn suits_helium(kernel: &Kernel) -> bool {
    fn suits(kernel: &Kernel, statement: &Statement) -> bool {
        use kernel::Binary::{Add, Max, Min, Mul, Shr, Sub, Xor};
        match statement {
            Statement::Let(value, expression) => match (kernel.values[value.0 as usize], expression) {
                (Type { lanes: 1, .. }, _) => true,
                (
                    Type { dtype: DType::I8 | DType::U8 | DType::I32, .. },
                    Expression::Load(_) | Expression::Convert(_),
                ) => true,
                (Type { dtype: DType::I32, .. }, Expression::Target(op, _)) => {
                    *op != kernel::TargetOp::RoundToInt
                }
                (Type { dtype: DType::I32, .. }, _) => matches!(
                    expression,
                    Expression::Constant(_)
                        | Expression::Splat(_)
                        | Expression::Read(_)
                        | Expression::Binary(Add | Sub | Mul | Min | Max | Xor | Shr, ..)
                ),
                _ => false,
            },
            Statement::For(_, body) => body.iter().all(|inner| suits(kernel, inner)),
            Statement::If(_, then, otherwise) => {
                then.iter().chain(otherwise).all(|inner| suits(kernel, inner))
            }
            _ => true,
        }
    }
    kernel.body.iter().all(|statement| suits(kernel, statement))
}
