//! Wine keeps only a mode for each file, so the lists that Windows gives its folders are tested from their text.

use std::fs;

use super::*;
use crate::permissions::Party::{self, Everyone, Others, System, ThisUser};

const STRANGER: &str = "S-1-5-21-7-8-9-1002";
const INSTALLER: &str = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464";

/// In the text, `ME` is this user.
fn described(text: &str, is_root: bool) -> Permissions {
    describe(compile(&text.replace("ME", &user_id().unwrap())).unwrap(), is_root).unwrap()
}

fn parties(text: &str, is_root: bool) -> [Party; 3] {
    let permissions = described(text, is_root);
    [permissions.owner, permissions.writers, permissions.replacers]
}

fn names(audience: Audience) -> Vec<String> {
    match audience {
        Audience::Everyone => vec!["everyone".into()],
        Audience::Only(accounts) => accounts.iter().map(|account| account.0.to_string()).collect(),
    }
}

#[test]
fn users_can_add_to_a_drive_and_replace_only_what_inherits_from_it() {
    let system = "(A;OICI;FA;;;BA)(A;OICI;FA;;;SY)(A;OICI;0x1200a9;;;BU)";
    let first = format!("O:{INSTALLER}D:PAI{system}(A;OICIIO;SDGXGWGR;;;AU)(A;;0x4;;;AU)");
    let second = format!("O:SYD:{system}(A;;0x1301bf;;;AU)(A;OICIIO;SDGXGWGR;;;AU)");
    assert_eq!(parties(&first, true), [System, Everyone, System]);
    assert_eq!(parties(&second, true), [System, Everyone, System]);
    assert_eq!(parties(&second.replace("O:SY", "O:ME"), false), [ThisUser, Everyone, Everyone]);
    let inherited = parse(&compile(&first).unwrap()).unwrap().readers_of_new_files(&user().unwrap());
    assert_eq!(names(inherited), ["S-1-5-32-545", "S-1-5-11"]);
}

#[test]
fn a_profile_is_private_whatever_apps_may_do() {
    for extra in
        ["", "(A;OICI;FA;;;S-1-15-3-1024-1-2)", "(A;OICI;FA;;;S-1-3-4)", "(A;OICIIO;GA;;;CO)", "(D;;SD;;;WD)"]
    {
        let text = format!("O:SYD:P{extra}(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;ME)");
        assert_eq!(parties(&text, false), [System; 3], "{extra}");
        assert!(described(&text, false).is_private && described(&text, false).readers == Audience::NOBODY);
    }
    assert!(!described("O:MED:(A;;FA;;;ME)(A;OIIO;FR;;;BU)", false).is_private);
}

#[test]
fn each_right_that_leads_to_writing_counts() {
    for (rights, replacers) in [
        ("0x2", ThisUser),
        ("0x4", ThisUser),
        ("0x100", ThisUser),
        ("GW", ThisUser),
        ("0x40", Others),
        ("SD", Others),
        ("WD", Others),
        ("WO", Others),
        ("GA", Others),
    ] {
        assert_eq!(
            parties(&format!("O:MED:(A;;{rights};;;{STRANGER})"), false),
            [ThisUser, Others, replacers],
            "{rights}"
        );
    }
    assert_eq!(parties(&format!("O:{STRANGER}D:(A;;FR;;;WD)"), false), [Others, ThisUser, ThisUser]);
    assert_eq!(parties("O:ME", false), [ThisUser, Everyone, Everyone]);
}

#[test]
fn readers_are_those_who_are_allowed_unless_anyone_is_denied() {
    let readers = |list: &str| described(&format!("O:MED:{list}"), false).readers;
    assert_eq!(readers("(A;;FR;;;BU)(A;;FR;;;WD)"), Audience::Everyone);
    assert_eq!(readers(&format!("(D;;FR;;;{STRANGER})(A;;FR;;;WD)")), Audience::NOBODY);
    assert_eq!(readers("(A;OIIO;FR;;;WD)(A;;FW;;;BU)"), Audience::NOBODY);
    let both =
        readers(&format!("(A;;FR;;;BU)(A;;FR;;;{STRANGER})")).and(&readers(&format!("(A;;GR;;;{STRANGER})")));
    assert_eq!(names(both.clone()), [STRANGER]);

    let made = protected(&both, false).unwrap();
    assert_ne!(made[0] >> 16 & u32::from(windows_sys::Win32::Security::SE_DACL_PROTECTED), 0);
    let made = describe(made, false).unwrap();
    assert_eq!((made.writers, made.readers), (System, both));
}

#[test]
fn a_descriptor_that_is_cut_short_is_an_error() {
    let whole = compile(&format!("O:{STRANGER}D:(A;;FR;;;WD)(A;;FA;;;BU)")).unwrap();
    assert!((0..whole.len()).all(|length| parse(&whole[..length].to_vec()).is_err()));
}

#[test]
fn what_is_made_in_an_open_folder_is_closed_to_writers() {
    let root = tempfile::tempdir().unwrap();
    let everyone = compile("D:P(A;OICI;FA;;;WD)").unwrap();
    set(&open(root.path(), READ_CONTROL | WRITE_DAC, 0).unwrap(), &everyone).unwrap();
    let of = |path: &Path| of_path(path, &fs::metadata(path).unwrap()).unwrap();
    assert_eq!(of(root.path()).replacers, Everyone);

    let deep = root.path().join("a".repeat(150)).join("b".repeat(150));
    crate::permissions::create_folders(&deep, Access::ReadOnly).unwrap();
    assert_eq!((of(&deep).writers, of(&deep).readers), (System, Audience::Everyone));
    assert!(of_file(&create_file(&deep.join("key"), Access::Private).unwrap()).unwrap().is_private);
    assert!(create_file(&root.path().join("NUL"), Access::Private).is_err());
}

#[test]
fn a_file_is_shared_as_far_as_its_folder_or_the_old_file_allows() {
    let root = tempfile::tempdir().unwrap();
    let folder = open(root.path(), READ_CONTROL | WRITE_DAC, 0).unwrap();
    set(&folder, &compile("D:P(A;OICI;FA;;;WD)").unwrap()).unwrap();
    let path = root.path().join("file");
    drop(create_file(&path, Access::Private).unwrap());
    // As with an entry of the cache, it is open only for reading.
    let file = File::open(&path).unwrap();
    let shared = |readers: &Audience, old: Option<&Permissions>| {
        share(&file, readers, root.path(), old).unwrap();
        of_file(&file).unwrap()
    };
    let public = shared(&Audience::Everyone, None);
    assert_eq!((public.writers, &public.readers), (System, &Audience::Everyone));
    let private = shared(&Audience::NOBODY, Some(&public));
    assert!(private.is_private && shared(&Audience::Everyone, Some(&private)).is_private);
    public.copy_to(&file).unwrap();
    assert_eq!(of_file(&file).unwrap().readers, Audience::Everyone);

    drop(folder);
    make_private(root.path()).unwrap();
    assert!(shared(&Audience::Everyone, None).is_private);
}
