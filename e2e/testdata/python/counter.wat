;; A C extension, written by hand. Its one function counts up from what its data and its constructor have set.
(module
  (import "env" "memory" (memory 0))
  (import "env" "__indirect_function_table" (table 0 funcref))
  (import "env" "__memory_base" (global $data i32))
  (import "env" "__table_base" (global $functions i32))
  (import "env" "PyLong_FromLong" (func $PyLong_FromLong (param i32) (result i32)))
  (import "env" "PyModule_Create2" (func $PyModule_Create2 (param i32 i32) (result i32)))

  ;; The count is at 0, and the names at 4 and 12. The PyMethodDef is at 32, and the PyModuleDef at 64.
  (data (global.get $data) "\28\00\00\00counter\00next\00")
  (elem (global.get $functions) $next)

  (func $add (result i32)
    (i32.store (global.get $data) (i32.add (i32.load (global.get $data)) (i32.const 1)))
    (i32.load (global.get $data)))

  (func (export "__wasm_call_ctors") (drop (call $add)))

  (func $next (param i32 i32) (result i32) (call $PyLong_FromLong (call $add)))

  (func $at (param $offset i32) (result i32) (i32.add (global.get $data) (local.get $offset)))

  (func (export "PyInit_counter") (result i32)
    (i32.store (call $at (i32.const 32)) (call $at (i32.const 12)))
    (i32.store (call $at (i32.const 36)) (global.get $functions))
    (i32.store (call $at (i32.const 40)) (i32.const 4)) ;; METH_NOARGS
    (i32.store (call $at (i32.const 84)) (call $at (i32.const 4)))
    (i32.store (call $at (i32.const 92)) (i32.const -1))
    (i32.store (call $at (i32.const 96)) (call $at (i32.const 32)))
    (call $PyModule_Create2 (call $at (i32.const 64)) (i32.const 1013))))
