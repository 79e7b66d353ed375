//! What the kernels of a SPIR-V module share: its types, constants, built-ins and capabilities.

use std::collections::{BTreeSet, HashMap};

use precast_kernel::Type;
use precast_tensor::DType;
use rspirv::binary::Assemble;
use rspirv::dr::{Builder, InsertPoint, Instruction, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, MemoryModel, Op, OpenclStd100Op, StorageClass, Word,
};

/// The type of addresses and of the indices that a driver gives.
pub const LONG: Type = Type::scalar(DType::U64);

/// Why the builder cannot fail.
pub const IN_ORDER: &str = "instructions are written inside blocks, and blocks inside functions";

/// A module that is being written.
pub struct Module {
    pub b: Builder,
    library: Word,
    capabilities: BTreeSet<Capability>,
    types: HashMap<Type, Word>,
    pointers: HashMap<(StorageClass, Word), Word>,
    constants: HashMap<(Word, u64), Word>,
    built_ins: HashMap<BuiltIn, Word>,
}

impl Module {
    /// SPIR-V 1.2 for OpenCL, which every driver that takes SPIR-V reads.
    pub fn new() -> Self {
        let mut b = Builder::new();
        b.set_version(1, 2);
        b.memory_model(AddressingModel::Physical64, MemoryModel::OpenCL);
        Self {
            library: b.ext_inst_import("OpenCL.std"),
            b,
            capabilities: [Capability::Addresses, Capability::Kernel].into(),
            types: HashMap::new(),
            pointers: HashMap::new(),
            constants: HashMap::new(),
            built_ins: HashMap::new(),
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        if self.b.module_ref().entry_points.is_empty() {
            self.capabilities.insert(Capability::Linkage);
        }
        self.capabilities.into_iter().for_each(|capability| self.b.capability(capability));
        self.b.module().assemble().into_iter().flat_map(u32::to_le_bytes).collect()
    }

    /// Integers have no sign here: the instructions do.
    pub fn ty(&mut self, ty: Type) -> Word {
        if let Some(&id) = self.types.get(&ty) {
            return id;
        }
        self.capabilities.extend(match (ty.lanes, ty.dtype) {
            (8.., _) => Some(Capability::Vector16),
            (_, DType::I8 | DType::U8) => Some(Capability::Int8),
            (_, DType::I16 | DType::U16) => Some(Capability::Int16),
            (_, DType::I64 | DType::U64) => Some(Capability::Int64),
            (_, DType::F16) => Some(Capability::Float16Buffer),
            (_, DType::F64) => Some(Capability::Float64),
            _ => None,
        });
        let id = match ty.dtype {
            dtype if ty.lanes > 1 => {
                let lane = self.ty(Type::scalar(dtype));
                self.b.type_vector(lane, ty.lanes as u32)
            }
            DType::Bool => self.b.type_bool(),
            dtype if dtype.is_float() => self.b.type_float(dtype.bits() as u32, None),
            dtype => self.b.type_int(dtype.bits() as u32, 0),
        };
        self.types.insert(ty, id);
        id
    }

    pub fn pointer(&mut self, class: StorageClass, ty: Type) -> Word {
        let pointee = self.ty(ty);
        *self.pointers.entry((class, pointee)).or_insert_with(|| self.b.type_pointer(None, class, pointee))
    }

    /// These bits in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Word {
        let type_id = self.ty(ty);
        if let Some(&id) = self.constants.get(&(type_id, bits)) {
            return id;
        }
        let id = match ty.dtype {
            dtype if ty.lanes > 1 => {
                let lane = self.constant(Type::scalar(dtype), bits);
                self.b.constant_composite(type_id, vec![lane; ty.lanes])
            }
            DType::Bool if bits == 0 => self.b.constant_false(type_id),
            DType::Bool => self.b.constant_true(type_id),
            dtype if dtype.bytes() == 8 => self.b.constant_bit64(type_id, bits),
            _ => self.b.constant_bit32(type_id, bits as u32),
        };
        self.constants.insert((type_id, bits), id);
        id
    }

    /// A variable of the pointer type `pointer`: in the function that is being written, or else in the module.
    pub fn variable(&mut self, class: StorageClass, pointer: Word) -> Word {
        let id = self.b.id();
        let variable = Instruction::new(Op::Variable, Some(pointer), Some(id), vec![class.into()]);
        let module = self.b.module_mut();
        match module.functions.last_mut().filter(|_| class == StorageClass::Function) {
            Some(function) => function.blocks[0].instructions.insert(0, variable),
            None => module.types_global_values.push(variable),
        }
        id
    }

    /// The variable that holds three numbers which the driver gives each work-item.
    pub fn built_in(&mut self, built_in: BuiltIn) -> Word {
        if let Some(&id) = self.built_ins.get(&built_in) {
            return id;
        }
        let pointer = self.pointer(StorageClass::Input, Type::vector(LONG.dtype, 3));
        let id = self.variable(StorageClass::Input, pointer);
        self.b.name(id, format!("__spirv_BuiltIn{built_in:?}"));
        self.b.decorate(id, Decoration::BuiltIn, [built_in.into()]);
        self.b.decorate(id, Decoration::Constant, []);
        self.built_ins.insert(built_in, id);
        id
    }

    /// Appends an instruction whose result has the type numbered `type_id`.
    pub fn instruction(&mut self, op: Op, type_id: Word, ids: &[Word], literals: &[Operand]) -> Word {
        let operands = ids.iter().map(|&id| Operand::IdRef(id)).chain(literals.iter().cloned()).collect();
        let id = self.b.id();
        let instruction = Instruction::new(op, Some(type_id), Some(id), operands);
        self.b.insert_into_block(InsertPoint::End, instruction).expect(IN_ORDER);
        id
    }

    /// Appends an instruction that gives a value of type `ty`.
    pub fn op(&mut self, op: Op, ty: Type, operands: &[Word]) -> Word {
        let type_id = self.ty(ty);
        self.instruction(op, type_id, operands, &[])
    }

    /// Calls a function of OpenCL's library. Those that load vectors are also told the `lanes`.
    pub fn call(
        &mut self,
        function: OpenclStd100Op,
        ty: Option<Type>,
        ids: &[Word],
        lanes: Option<usize>,
    ) -> Word {
        let type_id = match ty {
            Some(ty) => self.ty(ty),
            None => self.b.type_void(),
        };
        let lanes = lanes.map(|lanes| Operand::LiteralBit32(lanes as u32));
        let operands: Vec<_> = ids.iter().map(|&id| Operand::IdRef(id)).chain(lanes).collect();
        self.b.ext_inst(type_id, None, self.library, function as u32, operands).expect(IN_ORDER)
    }

    /// One lane of a vector of `dtype`.
    pub fn extract(&mut self, dtype: DType, vector: Word, lane: usize) -> Word {
        let type_id = self.ty(Type::scalar(dtype));
        self.b.composite_extract(type_id, None, vector, [lane as u32]).expect(IN_ORDER)
    }

    /// `pointer` as a pointer to `ty`.
    pub fn cast(&mut self, class: StorageClass, ty: Type, pointer: Word) -> Word {
        let type_id = self.pointer(class, ty);
        self.instruction(Op::Bitcast, type_id, &[pointer], &[])
    }

    /// The pointer that lies `count` elements of `dtype` after `pointer`.
    pub fn advance(&mut self, class: StorageClass, dtype: DType, pointer: Word, count: Word) -> Word {
        let type_id = self.pointer(class, Type::scalar(dtype));
        self.instruction(Op::PtrAccessChain, type_id, &[pointer, count], &[])
    }
}
