//! Any bytes are frames or an error, and a message that is read is written as one that reads the same.
#![no_main]

use std::fmt::Debug;

use precast_remote::frame;
use precast_remote::message::{Reply, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read_all<M: Serialize + DeserializeOwned + PartialEq + Debug>(mut bytes: &[u8], room: &mut Vec<u8>) {
    while let Ok((message, payload)) = frame::read::<M>(&mut bytes, room) {
        let mut again = Vec::new();
        frame::append(&mut again, &message, payload).unwrap();
        assert_eq!(frame::read(&mut &again[..], &mut Vec::new()).unwrap(), (message, payload));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut room = Vec::new();
    frame::read_greeting(&mut &bytes[..]).ok();
    read_all::<Request>(bytes, &mut room);
    read_all::<Reply>(bytes, &mut room);
});
