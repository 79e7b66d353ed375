//! What a security descriptor allows. [MS-DTYP] gives the layout, in its section 2.4.
//!
//! An entry that denies never counts against a writer, and always against all readers, since
//! nothing here knows who is in which group.
//!
//! [MS-DTYP]: https://learn.microsoft.com/en-us/openspecs/windows_protocols/ms-dtyp/

use std::fmt;

use windows_sys::Win32::Foundation::{GENERIC_ALL, GENERIC_READ, GENERIC_WRITE};
use windows_sys::Win32::Security::{INHERIT_ONLY_ACE, OBJECT_INHERIT_ACE, SE_DACL_PRESENT};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_APPEND_DATA, FILE_DELETE_CHILD, FILE_READ_DATA, FILE_WRITE_ATTRIBUTES, FILE_WRITE_DATA,
    WRITE_DAC, WRITE_OWNER,
};

use crate::permissions::{Account, Audience, Party};

const READS: u32 = FILE_READ_DATA | GENERIC_READ | GENERIC_ALL;
const REPLACES: u32 = DELETE | FILE_DELETE_CHILD | WRITE_DAC | WRITE_OWNER | GENERIC_ALL;
/// The right to write attributes is enough to turn an empty folder into a link.
const WRITES: u32 = REPLACES | FILE_WRITE_DATA | FILE_APPEND_DATA | FILE_WRITE_ATTRIBUTES | GENERIC_WRITE;

pub const OWNER_RIGHTS: &str = "S-1-3-4";
const WORLD: &str = "S-1-1-0";
const TRUSTED_INSTALLER: &str = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464";

/// A user or a group, spelt as in `S-1-5-18`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sid(String);

impl Sid {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let ([revision, count, authority @ ..], rest) = bytes.split_first_chunk::<8>()?;
        let authority = authority.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let parts = (0..usize::from(*count)).map(|n| Some(format!("-{}", word(rest, 4 * n)?)));
        Some(Self(format!("S-{revision}-{authority}{}", parts.collect::<Option<String>>()?)))
    }

    fn party(&self, user: &Self) -> Party {
        match &*self.0 {
            _ if self == user => Party::ThisUser,
            // SYSTEM and Administrators.
            "S-1-5-18" | "S-1-5-32-544" | TRUSTED_INSTALLER => Party::System,
            // Interactive, Authenticated Users and Users.
            WORLD | "S-1-5-4" | "S-1-5-11" | "S-1-5-32-545" => Party::Everyone,
            _ => Party::Others,
        }
    }

    /// Whether rights for it let in no further user. Creator Owner and Owner Rights stand for the owner. An app
    /// container or a capability gets only what the user who runs the app has too.
    fn adds_nobody(&self) -> bool {
        matches!(&*self.0, "S-1-3-0" | OWNER_RIGHTS) || self.0.starts_with("S-1-15-")
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

enum Effect {
    Allows(Sid),
    /// Under a condition, or in a way that is not known here.
    MayAllow,
    Denies,
}

struct Entry {
    effect: Effect,
    flags: u32,
    rights: u32,
}

/// An owner and a discretionary access control list.
pub struct Descriptor {
    owner: Option<Sid>,
    entries: Vec<Entry>,
}

impl Descriptor {
    /// Reads the self-relative form.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (control, owner, list) =
            (word(bytes, 0)? >> 16, word(bytes, 4)? as usize, word(bytes, 16)? as usize);
        let owner = if owner == 0 { None } else { Some(Sid::parse(bytes.get(owner..)?)?) };
        // With no list, as on FAT, everyone may do everything.
        if control & u32::from(SE_DACL_PRESENT) == 0 || list == 0 {
            let all =
                Entry { effect: Effect::Allows(Sid(WORLD.into())), flags: OBJECT_INHERIT_ACE, rights: !0 };
            return Some(Self { owner, entries: vec![all] });
        }
        let (mut rest, mut entries) = (bytes.get(list + 8..)?, Vec::new());
        for _ in 0..word(bytes, list + 4)? & 0xffff {
            let header = word(rest, 0)?;
            let entry = rest.split_off(..header as usize >> 16)?;
            let effect = match header & 0xff {
                0 => Effect::Allows(Sid::parse(entry.get(8..)?)?),
                1 | 6 | 10 | 12 => Effect::Denies,
                _ => Effect::MayAllow,
            };
            entries.push(Entry { effect, flags: header >> 8 & 0xff, rights: word(entry, 4)? });
        }
        Some(Self { owner, entries })
    }

    pub fn owner(&self, user: &Sid) -> Party {
        self.owner.as_ref().map_or(Party::Everyone, |owner| owner.party(user))
    }

    pub fn writers(&self, user: &Sid) -> Party {
        farthest(self.in_force(), WRITES, user)
    }

    /// The right to delete a folder is also that to rename it, but neither can be done to a drive's root.
    pub fn replacers(&self, user: &Sid, is_root: bool) -> Party {
        farthest(self.in_force(), if is_root { REPLACES & !DELETE } else { REPLACES }, user)
    }

    /// Any user may pass through any folder on Windows, so what its files inherit counts too.
    pub fn is_private(&self, user: &Sid) -> bool {
        farthest(self.entries.iter(), READS | WRITES, user) <= Party::System
    }

    pub fn readers(&self, user: &Sid) -> Audience {
        audience(self.in_force(), user)
    }

    pub fn readers_of_new_files(&self, user: &Sid) -> Audience {
        audience(self.entries.iter().filter(|entry| entry.flags & OBJECT_INHERIT_ACE != 0), user)
    }

    fn in_force(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.flags & INHERIT_ONLY_ACE == 0)
    }
}

/// The farthest party that may have any of `rights`.
fn farthest<'a>(entries: impl Iterator<Item = &'a Entry>, rights: u32, user: &Sid) -> Party {
    let parties = entries.filter(|entry| entry.rights & rights != 0).map(|entry| match &entry.effect {
        Effect::Allows(sid) if !sid.adds_nobody() => sid.party(user),
        Effect::MayAllow => Party::Others,
        Effect::Allows(_) | Effect::Denies => Party::ThisUser,
    });
    parties.fold(Party::ThisUser, Party::max)
}

/// Those who surely may read.
fn audience<'a>(entries: impl Iterator<Item = &'a Entry>, user: &Sid) -> Audience {
    let mut accounts = Vec::new();
    for entry in entries.filter(|entry| entry.rights & READS != 0) {
        match &entry.effect {
            Effect::Denies => return Audience::NOBODY,
            Effect::Allows(sid) if !sid.adds_nobody() && sid.party(user) > Party::System => {
                let account = Account(sid.clone());
                accounts.extend((!accounts.contains(&account)).then_some(account));
            }
            _ => {}
        }
    }
    if accounts.iter().any(|account| account.0.0 == WORLD) {
        Audience::Everyone
    } else {
        Audience::Only(accounts)
    }
}
