//! Checks the imports between modules: no folder has a circle, and the top level of each crate follows
//! the table in docs/design.md.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use regex::Regex;
use syn::{Ident, ItemMod, ItemUse, UseTree, visit::Visit};

const CRATES: [&str; 2] = ["src", "controller/src"];

/// A module or an item, from its crate's root, such as `["ec2", "session", "Session"]`.
type Path = Vec<String>;
/// For each module of one folder, the modules of that folder which it or its children import.
type Arrows = BTreeMap<String, BTreeSet<String>>;

/// What one file says, leaving out its unit tests.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// Each name that a `use` brings in, and its path as written.
    imports: BTreeMap<String, Path>,
    /// Every path in the file, as written.
    paths: Vec<Path>,
}

impl Module {
    fn add_use(&mut self, mut path: Path, tree: &UseTree) {
        let (item, name): (&Ident, &Ident) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add_use(path, &next.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(plain) => (&plain.ident, &plain.ident),
            UseTree::Rename(renamed) => (&renamed.ident, &renamed.rename),
        };
        path.push(item.to_string());
        self.imports.insert(name.to_string(), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.content.is_none() && module.ident != "tests" {
            self.children.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Path::new(), &item.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Path, Module>);

impl Crate {
    fn read(root: &str) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Path::new()]);
        while let Some(path) = unread.pop() {
            let file = if path.is_empty() { "lib".to_owned() } else { path.join("/") };
            let text = fs::read_to_string(format!("{root}/{file}.rs")).unwrap();
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&text).unwrap());
            unread
                .extend(module.children.iter().map(|it| [path.clone(), vec![it.clone()]].concat()));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// The module that defines what `written` names in the module `at`, through any re-exports.
    fn home_of(&self, mut at: Path, written: &[String]) -> Path {
        for (index, name) in written.iter().enumerate() {
            let module = &self.0[&at];
            match (name.as_str(), module.imports.get(name)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if module.children.contains(name) => at.push(name.clone()),
                (_, Some(import)) if import[0] != *name => {
                    return self.home_of(at, &[import, &written[index + 1..]].concat());
                }
                _ => break,
            }
        }
        at
    }

    /// The arrows of each folder. Imports between a module and its own parent are in none.
    fn arrows(&self) -> BTreeMap<Path, Arrows> {
        let mut folders = BTreeMap::<Path, Arrows>::new();
        for (from, module) in &self.0 {
            for child in &module.children {
                folders.entry(from.clone()).or_default().entry(child.clone()).or_default();
            }
            for to in module.paths.iter().map(|path| self.home_of(from.clone(), path)) {
                if let Some(depth) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    let folder = folders.entry(from[..depth].to_vec()).or_default();
                    folder.entry(from[depth].clone()).or_default().insert(to[depth].clone());
                }
            }
        }
        folders
    }
}

/// Takes away the modules that import none or that none imports, until only circles are left.
fn circles(mut arrows: Arrows) -> Arrows {
    loop {
        let before = arrows.clone();
        let is_imported = |module: &String| before.values().any(|uses| uses.contains(module));
        arrows.retain(|module, uses| {
            uses.retain(|used| before.contains_key(used));
            !uses.is_empty() && is_imported(module)
        });
        if arrows == before {
            return arrows;
        }
    }
}

#[test]
fn the_top_level_modules_import_what_the_docs_say_and_nothing_else() {
    let page = fs::read_to_string("docs/design.md").unwrap();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect();
    for root in CRATES {
        let row = Regex::new(&format!(r"(?m)^\| `{root}/(\w+)` \|([^|]*)\|")).unwrap();
        let documented: Arrows =
            row.captures_iter(&page).map(|it| (it[1].to_owned(), quoted(&it[2]))).collect();
        assert_eq!(Crate::read(root).arrows()[&Path::new()], documented);
    }
}

#[test]
fn no_folder_has_a_circle() {
    let mut found = Vec::new();
    for root in CRATES {
        for (folder, arrows) in Crate::read(root).arrows() {
            let circles = circles(arrows);
            if !circles.is_empty() {
                found.push(format!("{root}/{}: {circles:?}", folder.join("/")));
            }
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_calls_use_the_session_which_knows_none_of_them() {
    let ec2 = &Crate::read("src").arrows()[&vec!["ec2".to_owned()]];
    assert!(ec2["calls"].contains("session") && !ec2["session"].contains("calls"), "{ec2:?}");
}

#[test]
fn only_ec2_and_the_mock_name_the_sdk() {
    // Its XML writer is a library like any other.
    let sdk = Regex::new(r"^aws_(sdk|config|smithy_[^x]|credential|sigv4)").unwrap();
    let mut modules = Crate::read("src").0;
    modules.retain(|_, module| module.paths.iter().any(|path| sdk.is_match(&path[0])));
    let users: BTreeSet<_> = modules.into_keys().map(|path| path.join("/")).collect();
    let may = |user: &String| user.starts_with("ec2/") || user.starts_with("testkit/mock");
    assert!(!users.is_empty() && users.iter().all(may), "{users:?}");
}
