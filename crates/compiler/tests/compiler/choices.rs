use precast_compiler::Site;
use precast_tensor::DType::F32;

use crate::attention::attend;
use crate::convolution::conv;
use crate::shape;
use crate::suite::{EVERY_LEVEL, Suite};

fn suite() -> Suite {
    let mut suite = Suite::default();
    suite.add("matmul", |c| {
        let rows = c.symbol(&[2, 29]);
        let (x, w) = (c.input(F32, &shape![rows, 420]), c.weights(F32, &[420, 150]));
        Ok(vec![c.b.matmul(x, w)?])
    });
    suite.add("convolution", |c| {
        let x = c.input(F32, &shape![1, 20, 17, 18]);
        Ok(vec![conv(c, x, &[1, 3, 3, 20, 70], 1, 1)?])
    });
    suite.add("attention", |c| attend(c, &shape![70, 80, 8, 8], |_, scores| Ok(scores), false));
    suite
}

fn sites(suite: &Suite) -> Vec<Site> {
    suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).into_iter().flat_map(|compiled| compiled.sites).collect()
}

#[test]
fn seeded_choices_are_taken_and_right() {
    let (mut suite, mut rng) = (suite(), fastrand::Rng::with_seed(3));
    for _ in 0..3 {
        let before = sites(&suite);
        for site in &before {
            let knobs = site
                .knobs
                .iter()
                .filter_map(|knob| Some((knob.name.to_owned(), *rng.choice(&knob.alternatives)?)));
            suite.options.choices.insert(site.key.clone(), knobs.collect());
        }
        assert!(sites(&suite).iter().zip(&before).all(|(after, before)| after.knobs != before.knobs));
        suite.check(&EVERY_LEVEL[..1]);
    }
}

#[test]
fn keys_stay_as_they_are_stored_and_foreign_choices_are_ignored() {
    let mut suite = suite();
    let untuned = sites(&suite);
    let keys: Vec<&str> = untuned.iter().map(|site| &*site.key).collect();
    let stored = [
        "matmul f32[?,420] f32[420,150]",
        "conv 1/1 1/1 f32[1,19,20,20] f32[1,3,3,20,70]",
        "attention f32[1,4,70,8] f32[1,4,80,8]",
    ];
    assert_eq!(keys, stored);
    suite.options.choices =
        stored.map(|key| (key.into(), [("vectors".into(), 99), ("unheard of".into(), 1)].into())).into();
    assert_eq!(sites(&suite), untuned);
}
