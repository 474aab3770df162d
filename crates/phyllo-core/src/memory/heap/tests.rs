use super::*;

fn committed(heap: &Heap) -> usize {
    rustix::fs::fstat(&heap.file).unwrap().st_blocks as usize * 512
}

#[test]
fn a_dynamic_heap_grows_and_returns_memory() {
    let heap = Heap::alone(0, HeapSettings { size: 1 << 20, fixed: false });
    assert_eq!(committed(&heap), 1 << 20);
    let block = heap.allocate(8 << 20).unwrap();
    assert!(committed(&heap) >= 8 << 20);
    block.span().cells::<u8>().unwrap().iter().step_by(999).for_each(|cell| cell.set(7));
    drop(block);
    assert_eq!((committed(&heap), heap.used()), (1 << 20, 0));
    assert!(heap.allocate(8 << 20).unwrap().span().to_vec() == vec![0; 8 << 20]);
}

#[test]
fn a_static_heap_refuses_with_the_sizes_and_the_setting() {
    let heap = Heap::alone(3, HeapSettings { size: 4 << 20, fixed: true });
    let held = heap.allocate(3 << 20).unwrap();
    let message = heap.allocate(2 << 20).err().unwrap().message;
    assert!(
        message.starts_with("PE 3 could not allocate 2 MiB: its static heap of 4 MiB has 1 MiB free. Raise heapSize")
    );
    drop(held);
    assert!(heap.allocate(4 << 20).is_ok());
}

#[test]
fn more_than_the_machine_has_is_refused_before_any_is_taken() {
    let heap = Heap::alone(0, HeapSettings { size: 0, fixed: false });
    for bytes in [machine::total_memory(), 1 << 53] {
        assert!(heap.allocate(bytes).err().unwrap().message.contains(" of memory"));
    }
    assert_eq!(committed(&heap), 0);
}

#[test]
fn blocks_are_found_only_while_they_live() {
    let heap = Heap::alone(0, HeapSettings { size: 0, fixed: false });
    let block = heap.allocate(100).unwrap();
    let id = block.id();
    assert_eq!(heap.block_holding(block.span().slice(8, 92).unwrap()).map(|found| found.1), Some(8));
    assert!(heap.block_holding(Span::of(&mut [0u8; 8])).is_none());
    assert!(heap.block(id).is_some());
    drop(block);
    assert!(heap.block(id).is_none());
    let successor = heap.allocate(100).unwrap();
    assert_eq!(successor.id().offset, id.offset);
    assert!(heap.block(id).is_none());
}
