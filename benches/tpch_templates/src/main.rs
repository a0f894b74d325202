//! Prints the 22 query templates of the `tpchgen` crate, each followed by a form feed.

fn main() {
    for template in (1..).map_while(tpchgen::q_and_a::queries::query) {
        print!("{template}\x0c");
    }
}
